/* Finds files by pattern. Within a name, patterns are the shell's, with {a,b} too, so a leading dot must be
 * spelled out. A whole component `**` stands for any number of directories, or at the end for all that is
 * below. No link is followed. */
#pragma once

#include "base/error.h"

struct glob_match {
    const char *path; /* from the root */
    int directory;
    const char *name; /* in that */
    bool is_link;     /* or else a regular file */
};

enum glob_verdict {
    GLOB_GO_ON,
    GLOB_ENOUGH,
    GLOB_FAILED,
};

struct glob {
    const char *pattern;
    const char *exclude; /* a pattern for the names of files and directories to pass over; may be NULL */
    bool hidden;         /* wildcards match a leading dot too, but still not .git */

    /* Called once for each match, in the order that strcmp() gives their paths. */
    enum glob_verdict (*found)(void *context, const struct glob_match *match, struct error *err);
    void *context;
};

bool glob_search(int root, const struct glob *glob, struct error *err);
