#include "guest/files/workspace.h"

#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    MAX_DEPTH = 256,
    MAX_LINKS = 40,
};

/* Above the workspace a walk only follows the text of the workspace's path, and opens nothing. */
struct walk {
    const struct workspace *workspace;
    enum workspace_missing missing;
    struct place *place;
    struct buf rest; /* of the path */
    int fds[MAX_DEPTH];
    unsigned depth, links;
};

static int current_directory(const struct walk *walk)
{
    return walk->depth > 0 ? walk->fds[walk->depth - 1] : walk->workspace->fd;
}

static void leave_all(struct walk *walk)
{
    while (walk->depth > 0)
        fs_close(&walk->fds[--walk->depth]);
}

static void walk_free(struct walk *walk)
{
    leave_all(walk);
    buf_free(&walk->rest);
}

static bool is_within(struct slice path, struct slice directory)
{
    return slice_starts_with(path, directory) &&
           (path.size == directory.size || path.data[directory.size] == '/');
}

/* Puts `path` before what remains to be walked. */
static void divert(struct walk *walk, struct slice path)
{
    struct buf rest = {0};

    if (slice_starts_with(path, SLICE("/"))) {
        leave_all(walk);
        buf_clear(&walk->place->path);
        if (is_within(path, walk->workspace->real)) {
            buf_append(&walk->place->path, walk->workspace->shown);
            path = slice_after(path, walk->workspace->real.size);
        }
    }
    buf_append(&rest, path);
    buf_append(&rest, buf_slice(&walk->rest));
    buf_free(&walk->rest);
    walk->rest = rest;
}

static void drop_last_name(struct buf *path)
{
    const char *slash = strrchr(buf_text(path), '/');

    buf_truncate(path, slash ? (size_t)(slash - path->data) : 0);
}

/* The functions from here to follow_path() report in errno, where EXDEV means that the path leads out. */
static bool refuse(int reason)
{
    errno = reason;
    return false;
}

static bool follow_link(struct walk *walk)
{
    char target[PATH_MAX];
    ssize_t size = readlinkat(current_directory(walk), walk->place->name, target, sizeof(target));

    if (size < 0)
        return false;
    if (++walk->links > MAX_LINKS)
        return refuse(ELOOP);
    drop_last_name(&walk->place->path);
    divert(walk, (struct slice){target, (size_t)size});
    return true;
}

/* Nothing is made for a path that then turns back, or names no file. */
static bool make_parent(struct walk *walk)
{
    const char *rest = buf_text(&walk->rest);
    const char *last = strrchr(rest, '/');

    if (strstr(rest, "/../") || !last || !last[1] || strcmp(last, "/.") == 0 || strcmp(last, "/..") == 0)
        return refuse(ENOENT);
    return mkdirat(current_directory(walk), walk->place->name, 0777) == 0 || errno == EEXIST;
}

static bool descend(struct walk *walk)
{
    if (walk->depth == MAX_DEPTH)
        return refuse(ENAMETOOLONG);

    int fd =
        openat(current_directory(walk), walk->place->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd >= 0)
        walk->fds[walk->depth++] = fd;
    return fd >= 0;
}

/* Takes the name that the place has. Sets `arrived` if that is the last, and no link. */
static bool step(struct walk *walk, bool *arrived)
{
    struct place *place = walk->place;
    bool is_last = walk->rest.size == 0;

    buf_append_byte(&place->path, '/');
    buf_append_text(&place->path, place->name);
    if (is_within(walk->workspace->shown, buf_slice(&place->path)))
        return true;
    if (!is_within(buf_slice(&place->path), walk->workspace->shown))
        return refuse(EXDEV);
    if (fstatat(current_directory(walk), place->name, &place->status, AT_SYMLINK_NOFOLLOW) < 0) {
        place->status.st_mode = 0;
        if (errno != ENOENT || walk->missing == WORKSPACE_MUST_EXIST || (!is_last && !make_parent(walk)))
            return false;
    }
    if (S_ISLNK(place->status.st_mode))
        return follow_link(walk);
    *arrived = is_last;
    return is_last || descend(walk);
}

static bool follow_path(struct walk *walk)
{
    struct place *place = walk->place;
    bool arrived = false;

    while (!arrived && walk->rest.size > 0) {
        buf_consume(&walk->rest, strspn(buf_text(&walk->rest), "/"));

        size_t size = strcspn(buf_text(&walk->rest), "/");

        if (size > NAME_MAX)
            return refuse(ENAMETOOLONG);
        *(char *)mempcpy(place->name, buf_text(&walk->rest), size) = '\0';
        buf_consume(&walk->rest, size);
        if (strcmp(place->name, "..") == 0) {
            drop_last_name(&place->path);
            if (walk->depth > 0)
                fs_close(&walk->fds[--walk->depth]);
        } else if (size > 0 && strcmp(place->name, ".") != 0 && !step(walk, &arrived)) {
            return false;
        }
    }
    if (!is_within(buf_slice(&place->path), walk->workspace->shown))
        return refuse(EXDEV);
    place->directory =
        walk->depth > 0 ? walk->fds[--walk->depth] : fcntl(walk->workspace->fd, F_DUPFD_CLOEXEC, 0);
    if (place->directory < 0 || arrived)
        return place->directory >= 0;
    memcpy(place->name, ".", sizeof("."));
    return fstat(place->directory, &place->status) == 0;
}

bool workspace_find(const struct workspace *workspace, const char *path, enum workspace_missing missing,
                    struct place *place, struct error *err)
{
    CLEANUP(walk_free) struct walk walk = {.workspace = workspace, .missing = missing, .place = place};

    buf_append(&place->path, workspace->shown);
    divert(&walk, slice_of(path));
    if (follow_path(&walk))
        return true;
    if (errno == EXDEV)
        return error_set(err, ERROR_FORBIDDEN, "`%.200s` leads out of the workspace, %.*s%s", path,
                         SLICE_ARG(workspace->shown), walk.links > 0 ? ", through a symbolic link" : "");
    return place_fail(place, "reach", err);
}

void place_free(struct place *place)
{
    fs_close(&place->directory);
    buf_free(&place->path);
}

bool place_fail(const struct place *place, const char *verb, struct error *err)
{
    return error_set(err, ERROR_TOOL_ERROR, "cannot %s `%.*s`: %s", verb,
                     SLICE_ARG(slice_head(buf_slice(&place->path), 1000)), strerror(errno));
}

static bool check_regular(struct place *place, struct error *err)
{
    mode_t mode = place->status.st_mode;

    return mode == 0 || S_ISREG(mode) ||
           error_set(err, ERROR_TOOL_ERROR, "`%.1000s` is %s", buf_text(&place->path),
                     S_ISDIR(mode) ? "a directory, not a file; `glob` lists what is in it"
                                   : "not a regular file");
}

/* It looks before it opens, for merely opening a FIFO or a device has effects. */
int place_open(struct place *place, int flags, struct error *err)
{
    if (!check_regular(place, err))
        return -1;

    int fd = fs_open_entry(place->directory, place->name, flags, &place->status);

    if (fd < 0)
        place_fail(place, (flags & O_ACCMODE) == O_RDONLY ? "read" : "write", err);
    return fd;
}
