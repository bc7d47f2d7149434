#include "guest/wipe.h"

#include "guest/fs.h"
#include "guest/ipc.h"
#include "guest/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define GET_INODE_FLAGS _IOR('f', 1, long) /* FS_IOC_GETFLAGS */

enum {
    ATTRIBUTE_BYTES = 4096
};

/* A directory to empty. */
struct area {
    char *path;
    int fd;
    struct strlist fixtures; /* names there from the start, such as mount points: watched instead */
    bool is_ours;            /* or not sticky, so a call can change the directory itself, too */
    struct buf portrait;     /* of the directory itself at the start, if it is ours */
};

struct wiper {
    struct area *areas;
    size_t count;
    struct watch others;
    struct keyring keyring;
    int socket_counts;
    struct buf portrait;
};

/* Appends all that a directory's owner can set on it, apart from its times. */
static void portray(int fd, struct buf *out)
{
    struct stat status = {0};
    long flags = 0;
    char names[ATTRIBUTE_BYTES];
    ssize_t size = flistxattr(fd, names, sizeof(names));

    fstat(fd, &status);
    ioctl(fd, GET_INODE_FLAGS, &flags);

    int64_t fields[] = {status.st_mode, status.st_uid, status.st_gid, status.st_nlink > 0, flags, size};

    buf_append(out, (struct slice){(const char *)fields, sizeof(fields)});
    for (const char *name = names; name - names < size; name += strlen(name) + 1) {
        ssize_t length = fgetxattr(fd, name, buf_reserve(out, ATTRIBUTE_BYTES), ATTRIBUTE_BYTES);

        buf_commit(out, (size_t)MAX(length, 0));
        buf_append_text(out, name);
    }
}

/* Mounts are compared by name, so each is spelled as the kernel does. Returns NULL if it does not exist. */
static const char *add_new_path(struct strlist *paths, const char *path)
{
    AUTO_FREE char *real = realpath(path, NULL);

    if (!real || strlist_has(paths, real))
        return NULL;
    strlist_add(paths, real);
    return paths->items[paths->count - 1];
}

static bool add_area(struct wiper *wiper, struct strlist *known, const char *given, struct error *err)
{
    const char *path = add_new_path(known, given);
    struct listing entry;
    struct stat status;

    if (!path)
        return true;

    struct area area = {.fd = fs_open_directory(AT_FDCWD, path)};

    if (area.fd < 0 && errno == EACCES && access(path, X_OK) < 0)
        return true; /* out of tool code's reach as well */
    if (area.fd < 0 || fstat(area.fd, &status) < 0)
        return error_from_errno(err, "cannot open %s, which must be wiped after each call", path);
    for (listing_start(&entry, area.fd); listing_next(&entry);)
        strlist_add(&area.fixtures, entry.name);
    area.path = mem_strdup(path);
    area.is_ours = status.st_uid == geteuid() || geteuid() == 0 || !(status.st_mode & S_ISVTX);
    if (area.is_ours)
        portray(area.fd, &area.portrait);
    wiper->areas = mem_resize(wiper->areas, wiper->count + 1, sizeof(area));
    wiper->areas[wiper->count++] = area;
    return true;
}

static bool watch_the_rest(struct wiper *wiper, const struct strlist *known, struct error *err)
{
    AUTO_STRLIST struct strlist fixtures = {0};

    for (size_t i = 0; i < wiper->count; i++) {
        const struct area *area = &wiper->areas[i];

        for (size_t j = 0; j < area->fixtures.count; j++)
            strlist_adopt(&fixtures, mem_format("%s/%s", area->path, area->fixtures.items[j]));
    }
    return watch_start(&wiper->others, &fixtures, known, err);
}

struct wiper *wiper_new(const struct guest *guest, struct error *err)
{
    struct wiper *wiper = mem_alloc(sizeof(*wiper));
    AUTO_STRLIST struct strlist known = {0};

    /* First, so that what is to be kept is never wiped. */
    for (size_t i = 0; i < guest->keep.count; i++)
        add_new_path(&known, guest->keep.items[i]);

    bool ok = add_area(wiper, &known, guest->work, err) && add_area(wiper, &known, "/dev/shm", err) &&
              add_area(wiper, &known, "/dev/mqueue", err);

    for (size_t i = 0; ok && i < guest->wipe.count; i++)
        ok = add_area(wiper, &known, guest->wipe.items[i], err);
    keyring_join(&wiper->keyring);
    wiper->socket_counts = guest->minds_time_wait ? ipc_open_socket_counts() : -1;
    return ok && watch_the_rest(wiper, &known, err) ? wiper : NULL;
}

static bool wipe_area(struct wiper *wiper, const struct area *area, struct error *err)
{
    if (!fs_empty(area->fd, &area->fixtures))
        return error_from_errno(err, "cannot empty %s", area->path);
    if (!area->is_ours)
        return true;
    futimens(area->fd, NULL);
    buf_clear(&wiper->portrait);
    portray(area->fd, &wiper->portrait);
    return slice_equal(buf_slice(&wiper->portrait), buf_slice(&area->portrait)) ||
           error_set(err, ERROR_SANDBOX, "a call changed the mode or attributes of %s", area->path);
}

bool wiper_wipe(struct wiper *wiper, struct error *err)
{
    for (size_t i = 0; i < wiper->count; i++)
        if (!wipe_area(wiper, &wiper->areas[i], err))
            return false;
    return ipc_remove_all(err) && keyring_clear(&wiper->keyring, err) &&
           ipc_verify_no_time_wait(wiper->socket_counts, err) && watch_verify(&wiper->others, err);
}
