/* Notices changes to the writable mounts that are neither wiped nor meant to last, such as an image's VOLUME,
 * or /dev for root. Only the files that our user could change are looked at, and usually there are none. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strlist.h"

struct watch {
    struct strlist paths;
    struct buf stamps; /* one for each path */
    char *blind_spot;  /* a mount that is too large to watch, or cannot be read; else NULL */
};

/* Starts on `trees` and on all mounts, apart from the paths in `exempt`. It lasts as long as the process. */
bool watch_start(struct watch *watch, const struct strlist *trees, const struct strlist *exempt,
                 struct error *err);

/* Fails if something has changed since, or may have. */
bool watch_verify(const struct watch *watch, struct error *err);

/* Adds every mount point to `all`, and those where files can be written to `writable`. */
bool watch_list_mounts(struct strlist *all, struct strlist *writable, struct error *err);
