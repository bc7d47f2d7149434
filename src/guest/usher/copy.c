#include "guest/usher/copy.h"

#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <unistd.h>

enum {
    CHUNK_BYTES = 1 << 30
};

static bool copy(const char *from, const char *to, struct error *err);

static bool copy_file(const char *from, const char *to)
{
    AUTO_CLOSE int source = open(from, O_RDONLY);
    AUTO_CLOSE int target = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL, 0600);
    ssize_t count = -1;

    while (target >= 0 && (count = sendfile(target, source, NULL, CHUNK_BYTES)) > 0)
        continue;
    return count == 0;
}

static bool copy_link(const char *from, const char *to)
{
    char target[PATH_MAX] = "";

    return readlink(from, target, sizeof(target) - 1) >= 0 && symlink(target, to) == 0;
}

static bool copy_directory(const char *from, const char *to, struct error *err)
{
    AUTO_CLOSE int directory = fs_open_directory(AT_FDCWD, from);
    AUTO_FREE struct listing *entry = mem_alloc(sizeof(*entry));

    if (directory < 0 || mkdir(to, 0700) < 0)
        return error_from_errno(err, "%s", from);
    for (listing_start(entry, directory); listing_next(entry);) {
        AUTO_FREE char *source = mem_format("%s/%s", from, entry->name);
        AUTO_FREE char *target = mem_format("%s/%s", to, entry->name);

        if (!copy(source, target, err))
            return false;
    }
    return !entry->failed || error_from_errno(err, "%s", from);
}

static bool copy(const char *from, const char *to, struct error *err)
{
    struct stat status;

    if (lstat(from, &status) < 0)
        return error_from_errno(err, "%s", from);
    if (S_ISDIR(status.st_mode) && !copy_directory(from, to, err))
        return false;
    if ((S_ISREG(status.st_mode) && !copy_file(from, to)) ||
        (S_ISLNK(status.st_mode) && !copy_link(from, to)))
        return error_from_errno(err, "%s", from);
    if (!S_ISLNK(status.st_mode))
        chmod(to, status.st_mode & 0777);
    utimensat(AT_FDCWD, to, (struct timespec[]){status.st_atim, status.st_mtim}, AT_SYMLINK_NOFOLLOW);
    return true;
}

bool copy_tree(const char *from, const char *to, struct error *err)
{
    AUTO_FREE char *real = realpath(from, NULL);

    if (!real && errno == ENOENT)
        return mkdir(to, 0755) == 0 || error_from_errno(err, "cannot make the workspace");
    return copy(real ?: from, to, err) ||
           error_wrap(err, "cannot copy the image's `workdir`, all of which `user` must be able to read");
}
