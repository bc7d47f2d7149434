#include "guest/watch.h"

#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Past these, a new container is cheaper than looking. */
enum {
    MAX_VISITED = 50000,
    MAX_WATCHED = 5000,
};

/* Whatever is done to a file or to a directory's entries moves its change time, which cannot be set. */
struct stamp {
    int64_t inode, size, mode, seconds, nanoseconds;
};

static struct stamp stamp_of(const struct stat *status)
{
    return (struct stamp){(int64_t)status->st_ino, status->st_size, status->st_mode, status->st_ctim.tv_sec,
                          status->st_ctim.tv_nsec};
}

/* Undoes the \ooo escapes of /proc/self/mounts, in place. */
static char *unescape(char *text)
{
    char *out = text;

    for (const char *in = text; *in; out++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return text;
}

static bool holds_files(const char *type)
{
    static const char *const views_of_the_kernel[] = {"proc", "sysfs", "cgroup", "cgroup2"};

    for (size_t i = 0; i < ARRAY_SIZE(views_of_the_kernel); i++)
        if (strcmp(type, views_of_the_kernel[i]) == 0)
            return false;
    return true;
}

static bool is_writable_mount(const char *path)
{
    struct statvfs status;

    return statvfs(path, &status) == 0 && !(status.f_flag & ST_RDONLY);
}

bool watch_list_mounts(struct strlist *all, struct strlist *writable, struct error *err)
{
    AUTO_BUF struct buf table = {0};

    if (!fs_read_file("/proc/self/mounts", &table))
        return error_from_errno(err, "cannot list the mounts");
    for (char *rest = buf_text(&table), *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, " ");

        char *path = strsep(&line, " ");
        const char *type = strsep(&line, " ");

        if (!type)
            continue;
        strlist_add(all, unescape(path));
        if (holds_files(type) && is_writable_mount(path))
            strlist_add(writable, path);
    }
    return true;
}

/* Writing to a device leaves nothing in it, and a link's mode means nothing. */
static bool can_change(const char *path, const struct stat *status)
{
    return status->st_uid == geteuid() ||
           (!S_ISCHR(status->st_mode) && !S_ISLNK(status->st_mode) && access(path, W_OK) == 0);
}

/* Fails if tool code could reach entries that cannot be listed. */
static bool add_entries(struct strlist *found, const char *path, const struct strlist *mounts,
                        const struct strlist *exempt)
{
    AUTO_CLOSE int directory = fs_open_directory(AT_FDCWD, path);
    struct listing entry;

    if (directory < 0)
        return access(path, X_OK) < 0;
    for (listing_start(&entry, directory); listing_next(&entry) && found->count <= MAX_VISITED;) {
        AUTO_FREE char *child = mem_format("%s/%s", strcmp(path, "/") == 0 ? "" : path, entry.name);

        if (!strlist_has(mounts, child) && !strlist_has(exempt, child))
            strlist_add(found, child);
    }
    return !entry.failed && found->count <= MAX_VISITED;
}

static bool watch_tree(struct watch *watch, const char *root, const struct strlist *mounts,
                       const struct strlist *exempt)
{
    AUTO_STRLIST struct strlist found = {0};
    struct stat status;

    strlist_add(&found, root);
    for (size_t i = 0; i < found.count && watch->paths.count <= MAX_WATCHED; i++) {
        const char *path = found.items[i];

        if (lstat(path, &status) < 0) {
            if (errno == EACCES)
                continue;
            return false;
        }
        if (can_change(path, &status)) {
            struct stamp stamp = stamp_of(&status);

            strlist_add(&watch->paths, path);
            buf_append(&watch->stamps, (struct slice){(const char *)&stamp, sizeof(stamp)});
        }
        if (S_ISDIR(status.st_mode) && !add_entries(&found, path, mounts, exempt))
            return false;
    }
    return watch->paths.count <= MAX_WATCHED;
}

bool watch_start(struct watch *watch, const struct strlist *trees, const struct strlist *exempt,
                 struct error *err)
{
    AUTO_STRLIST struct strlist mounts = {0};
    AUTO_STRLIST struct strlist writable = {0};

    *watch = (struct watch){0};
    if (!watch_list_mounts(&mounts, &writable, err))
        return false;
    for (size_t i = 0; i < trees->count; i++)
        if (!strlist_has(&mounts, trees->items[i]))
            strlist_add(&writable, trees->items[i]);
    for (size_t i = 0; i < writable.count && !watch->blind_spot; i++) {
        const char *root = writable.items[i];

        if (!strlist_has(exempt, root) && !watch_tree(watch, root, &mounts, exempt))
            watch->blind_spot = mem_strdup(root);
    }
    return true;
}

static bool is_unchanged(const struct watch *watch, size_t index)
{
    struct stat status;

    if (lstat(watch->paths.items[index], &status) < 0)
        return false;

    struct stamp stamp = stamp_of(&status);

    return memcmp(&stamp, watch->stamps.data + index * sizeof(stamp), sizeof(stamp)) == 0;
}

bool watch_verify(const struct watch *watch, struct error *err)
{
    if (watch->blind_spot)
        return error_set(err, ERROR_SANDBOX,
                         "cannot tell whether a call changed %s; cover it with `tmpfs` or `volumes`",
                         watch->blind_spot);
    for (size_t i = 0; i < watch->paths.count; i++)
        if (!is_unchanged(watch, i))
            return error_set(err, ERROR_SANDBOX, "a call changed %s, which cannot be wiped",
                             watch->paths.items[i]);
    return true;
}
