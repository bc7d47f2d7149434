/* What `grep` and `glob` share: a walk below a place, and a result of `matches` and `truncated`. */
#pragma once

#include "guest/files/task.h"
#include "guest/glob.h"

struct findings {
    struct task *task;
    struct place place; /* where to look */
    struct buf path;    /* of the file at hand */
    uint64_t count;
    bool truncated;
};

#define AUTO_FINDINGS(variable, its_task)                                                                    \
    CLEANUP(findings_free) struct findings variable = {.task = (its_task), .place.directory = -1}

void findings_free(struct findings *findings);

/* Finds the place, and opens the list. */
bool findings_begin(struct findings *findings, const char *path, struct error *err);

/* Walks the place, which must be a directory, leaving out what the task excludes. */
bool findings_walk(struct findings *findings, struct glob glob, struct error *err);

/* The whole path of a match, or with NULL of the place. Valid until the next call. */
const char *findings_path(struct findings *findings, const struct glob_match *match);

/* Whether the list is within its limit of bytes; and of matches too. Each notes a refusal as truncation. */
bool findings_have_room(struct findings *findings);
bool findings_admit(struct findings *findings);

void findings_add_path(struct findings *findings, const char *path);
void findings_end(struct findings *findings);
