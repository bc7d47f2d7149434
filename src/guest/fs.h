/* Files and directories that tool code has had its hands on. These functions stand in for system calls, and
 * report failure as those do, in errno. */
#pragma once

#include "base/buf.h"
#include "base/strlist.h"

#include <sys/stat.h>

#define AUTO_CLOSE CLEANUP(fs_close)

/* Closes a descriptor unless it is -1, and leaves -1. Keeps errno. */
void fs_close(int *fd);

/* Closes every descriptor but the standard three and those in `kept`. */
bool fs_close_others(const int *kept, size_t count);

/* Appends all that is left to read. */
bool fs_read_all(int fd, struct buf *out);
bool fs_read_file(const char *path, struct buf *out);
bool fs_write_all(int fd, struct slice bytes);

/* Opens a directory, but not through a link in its place. */
int fs_open_directory(int parent, const char *name);

/* Opens a regular file, but not through a link, and never waits. Fails with EINVAL on anything else. */
int fs_open_entry(int parent, const char *name, int flags, struct stat *status);

/* Like openat(), but follows no link and no "..". With O_CREAT it makes missing parents. */
int fs_open_beneath(int root, const char *path, int flags);

/* Reads a directory without allocating, from where its descriptor stands. Leaves out "." and "..".
 *
 *     struct listing entry;
 *     for (listing_start(&entry, fd); listing_next(&entry);) */
struct listing {
    const char *name;
    bool failed; /* the listing ended early */

    int fd;
    uint8_t type;
    size_t at, size;
    _Alignas(uint64_t) char records[4096];
};

void listing_start(struct listing *listing, int fd);
bool listing_next(struct listing *listing);

/* The entry's DT_ value, even on a file system that lists none. */
uint8_t listing_type(const struct listing *listing);

/* Removes all of a directory's entries but those named in `spared`, which may be NULL. Modes and depth are no
 * obstacle, and two descriptors are enough. It never enters a mount. */
bool fs_empty(int directory, const struct strlist *spared);

/* Removes a file or a tree. It is no failure if there is none. */
bool fs_remove(const char *path);
