/* A change to a file, which is made whole or not at all. The guest's changes take turns, so that of two edits
 * of one file neither is lost. */
#pragma once

#include "guest/files/task.h"

#include <signal.h>

struct change {
    struct place place;
    int lock;
    int old; /* open for reading and writing; -1 if there is no file yet */

    /* The new content, under another name beside the old */
    int draft;
    char draft_name[48];
    sigset_t usual_mask; /* TERM is put off while that exists */
};

#define AUTO_CHANGE(variable)                                                                                \
    CLEANUP(change_free) struct change variable = {.place.directory = -1, .lock = -1, .old = -1, .draft = -1}

/* Discards a draft that was not committed. */
void change_free(struct change *change);

/* Waits its turn, and opens what is at the task's path. */
bool change_begin(struct change *change, struct task *task, enum workspace_missing missing,
                  struct error *err);

/* These report in errno. */
bool change_open_draft(struct change *change, mode_t mode);
bool change_write(struct change *change, struct slice bytes);
bool change_commit(struct change *change);
