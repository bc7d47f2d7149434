#include "guest/fs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

void fs_close(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

bool fs_close_others(const int *kept, size_t count)
{
    AUTO_CLOSE int directory = fs_open_directory(AT_FDCWD, "/proc/self/fd");
    struct listing entry;

    if (directory < 0)
        return false;
    for (listing_start(&entry, directory); listing_next(&entry);) {
        int fd = (int)strtol(entry.name, NULL, 10);
        bool stays = fd <= STDERR_FILENO || fd == directory;

        for (size_t i = 0; i < count; i++)
            stays |= fd == kept[i];
        if (!stays)
            close(fd);
    }
    return true;
}

bool fs_read_all(int fd, struct buf *out)
{
    enum {
        STEP_BYTES = 4096
    };
    ssize_t count;

    for (size_t step = STEP_BYTES; (count = read(fd, buf_reserve(out, step), step)) > 0;
         step = MAX(step, 2 * (size_t)count))
        buf_commit(out, (size_t)count);
    return count == 0;
}

bool fs_read_file(const char *path, struct buf *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    return fd >= 0 && fs_read_all(fd, out);
}

bool fs_write_all(int fd, struct slice bytes)
{
    while (bytes.size > 0) {
        ssize_t count = write(fd, bytes.data, bytes.size);

        if (count < 0)
            return false;
        bytes = slice_after(bytes, (size_t)count);
    }
    return true;
}

int fs_open_directory(int parent, const char *name)
{
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int fs_open_entry(int parent, const char *name, int flags, struct stat *status)
{
    int fd = openat(parent, name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    if (fd >= 0 && (fstat(fd, status) < 0 || !S_ISREG(status->st_mode))) {
        fs_close(&fd);
        errno = EINVAL;
    }
    return fd;
}

static void replace(int *fd, int next)
{
    fs_close(fd);
    *fd = next;
}

int fs_open_beneath(int root, const char *path, int flags)
{
    AUTO_CLOSE int parent = -1;
    char copy[PATH_MAX];
    char *rest = copy;
    size_t length = strlen(path);

    if (length >= sizeof(copy)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(copy, path, length + 1);
    for (int at = root; at >= 0; at = parent) {
        const char *name = strsep(&rest, "/");

        if (strcmp(name, "..") == 0) {
            errno = EINVAL;
            return -1;
        }
        if (!*name)
            name = ".";
        if (!rest)
            return openat(at, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
        if ((flags & O_CREAT) && mkdirat(at, name, 0777) < 0 && errno != EEXIST)
            return -1;
        replace(&parent, openat(at, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
    }
    return -1;
}

/* What getdents64 writes. */
struct directory_record {
    uint64_t inode;
    int64_t offset;
    uint16_t size;
    uint8_t type;
    char name[];
};

void listing_start(struct listing *listing, int fd)
{
    listing->fd = fd;
    listing->at = listing->size = 0;
    listing->failed = false;
}

bool listing_next(struct listing *listing)
{
    do {
        if (listing->at == listing->size) {
            long count = syscall(SYS_getdents64, listing->fd, listing->records, sizeof(listing->records));

            listing->failed = count < 0;
            if (count <= 0)
                return false;
            listing->at = 0;
            listing->size = (size_t)count;
        }

        const struct directory_record *record = (const void *)(listing->records + listing->at);

        listing->at += record->size;
        listing->name = record->name;
        listing->type = record->type;
    } while (strcmp(listing->name, ".") == 0 || strcmp(listing->name, "..") == 0);
    return true;
}

uint8_t listing_type(const struct listing *listing)
{
    struct stat status;

    if (listing->type == DT_UNKNOWN && fstatat(listing->fd, listing->name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return (uint8_t)IFTODT(status.st_mode);
    return listing->type;
}

static bool unlink_entry(int parent, const char *name)
{
    return unlinkat(parent, name, 0) == 0 || (errno == EISDIR && unlinkat(parent, name, AT_REMOVEDIR) == 0) ||
           errno == ENOENT;
}

/* Opens a directory that is about to be emptied. */
static int force_open(int parent, const char *name)
{
    int fd = fs_open_directory(parent, name);

    if (fd >= 0) {
        fchmod(fd, 0700);
        return fd;
    }
    return errno == EACCES && fchmodat(parent, name, 0700, 0) == 0 ? fs_open_directory(parent, name) : -1;
}

/* Removes entries until it meets a directory that is not empty, and opens that as `child`. */
static bool unlink_entries(int directory, const struct strlist *spared, int *child)
{
    struct listing entry;

    for (listing_start(&entry, directory); listing_next(&entry);) {
        if ((spared && strlist_has(spared, entry.name)) || unlink_entry(directory, entry.name))
            continue;
        if (errno == ENOTEMPTY)
            *child = force_open(directory, entry.name);
        return *child >= 0;
    }
    return !entry.failed;
}

static ino_t inode_of(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

/* Moves `fd` to its parent, which must be the last inode in `trail`: had the tree been moved meanwhile, ".."
 * would lead out of it. */
static bool climb(int *fd, struct buf *trail)
{
    ino_t expected;

    memcpy(&expected, trail->data + trail->size - sizeof(expected), sizeof(expected));
    buf_truncate(trail, trail->size - sizeof(expected));
    replace(fd, fs_open_directory(*fd, ".."));
    if (*fd < 0)
        return false;
    errno = ESTALE;
    return inode_of(*fd) == expected;
}

bool fs_empty(int directory, const struct strlist *spared)
{
    AUTO_BUF struct buf trail = {0};
    AUTO_CLOSE int below = -1;
    ino_t emptied = 0;

    if (lseek(directory, 0, SEEK_SET) < 0)
        return false;
    for (;;) {
        int current = below >= 0 ? below : directory;
        int child = -1;

        if (!unlink_entries(current, trail.size == 0 ? spared : NULL, &child))
            return false;
        if (child < 0 && trail.size == 0)
            return true;

        ino_t inode = inode_of(current);

        if (child < 0) {
            emptied = inode;
            if (!climb(&below, &trail))
                return false;
            continue;
        }
        buf_append(&trail, (struct slice){(const char *)&inode, sizeof(inode)});
        replace(&below, child);
        if (inode_of(below) == emptied) {
            errno = ENOTEMPTY;
            return false;
        }
    }
}

bool fs_remove(const char *path)
{
    if (rmdir(path) == 0 || errno == ENOENT)
        return true;
    if (errno == ENOTDIR)
        return unlink(path) == 0;
    if (errno != ENOTEMPTY)
        return false;

    AUTO_CLOSE int directory = force_open(AT_FDCWD, path);

    return directory >= 0 && fs_empty(directory, NULL) && rmdir(path) == 0;
}
