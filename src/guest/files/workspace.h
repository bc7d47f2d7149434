/* Paths in the workspace. Each step is taken from a descriptor, and links are read and never left to the
 * kernel, so nothing that tool code swaps in meanwhile can lead out. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <limits.h>
#include <sys/stat.h>

struct workspace {
    int fd;
    struct slice shown; /* its path for callers, with no slash at the end */
    struct slice real;  /* and for processes, which differs under `local` */
};

/* Where a path leads. There need not be a file. */
struct place {
    int directory;
    char name[NAME_MAX + 1]; /* in that; "." for the directory itself */
    struct buf path;         /* for callers: absolute, with no link or ".." */
    struct stat status;      /* `st_mode` is 0 if nothing is there */
};

#define AUTO_PLACE(variable) CLEANUP(place_free) struct place variable = {.directory = -1}

void place_free(struct place *place);

enum workspace_missing {
    WORKSPACE_MUST_EXIST,
    WORKSPACE_MAKE_PARENTS,
};

/* `path` is absolute, or from the workspace. Fails with ERROR_FORBIDDEN if it leads out. */
bool workspace_find(const struct workspace *workspace, const char *path, enum workspace_missing missing,
                    struct place *place, struct error *err);

/* Opens a regular file, and renews `status`. Returns -1 for anything else. */
int place_open(struct place *place, int flags, struct error *err);

/* Fails with ERROR_TOOL_ERROR, as in "cannot `verb` `path`: errno's text". */
bool place_fail(const struct place *place, const char *verb, struct error *err);
