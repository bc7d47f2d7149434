#include "runtime/docker/shortcut.h"

#include "base/log.h"
#include "net/http.h"
#include "runtime/docker/profile.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define DIRECTORY_PREFIX "toolq-channels-"

struct shortcut {
    struct loop *loop;
    struct sockaddr_un address;
    char *lent_file;
    int listener;
    uv_poll_t *poll; /* NULL once the listener is closed */
    struct stream_events events;
    void *context;
    struct stream *stream;
};

/* A directory is locked for as long as its worker lives. Returns the lock, or -1. */
static int lock_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;

    if (fd < 0 ||
        (fstat(fd, &status) == 0 && status.st_uid == geteuid() && flock(fd, LOCK_EX | LOCK_NB) == 0))
        return fd;
    close(fd);
    return -1;
}

/* Closes the lock. */
static void remove_directory(const char *path, int lock)
{
    DIR *directory = fdopendir(lock);

    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        unlinkat(lock, entry->d_name, 0);
    rmdir(path);
    if (directory)
        closedir(directory);
}

static void remove_dead_workers_directories(const char *parent)
{
    AUTO_FREE char *pattern = mem_format("%s/" DIRECTORY_PREFIX "??????", parent);
    CLEANUP(globfree) glob_t found = {0};

    glob(pattern, GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int lock = lock_directory(found.gl_pathv[i]);

        if (lock >= 0)
            remove_directory(found.gl_pathv[i], lock);
    }
}

/* Under systemd the engine does not see a service's /tmp, but does see its RUNTIME_DIRECTORY. */
static const char *parent_directory(void)
{
    return profile_variable("RUNTIME_DIRECTORY") ?: profile_variable("TMPDIR") ?: "/tmp";
}

static bool make_directory(struct shortcuts *shortcuts)
{
    const char *parent = parent_directory();
    char *path = mem_format("%s/" DIRECTORY_PREFIX "XXXXXX", parent);

    remove_dead_workers_directories(parent);
    if (*path == '/' && mkdtemp(path) && (shortcuts->lock = lock_directory(path)) >= 0)
        shortcuts->directory = path;
    else
        free(path);
    return shortcuts->directory;
}

void shortcuts_free(struct shortcuts *shortcuts)
{
    if (shortcuts->directory)
        remove_directory(shortcuts->directory, shortcuts->lock);
    free(shortcuts->directory);
    shortcuts->directory = NULL;
}

/* Once it has been removed, anyone could make another of the same name. */
static bool has_lost_directory(const struct shortcuts *shortcuts)
{
    struct stat ours, named;

    return shortcuts->directory &&
           (fstat(shortcuts->lock, &ours) < 0 || lstat(shortcuts->directory, &named) < 0 ||
            ours.st_dev != named.st_dev || ours.st_ino != named.st_ino);
}

static void give_up(struct shortcuts *shortcuts, const char *why)
{
    if (!shortcuts->are_given_up)
        log_info("%s, so calls will pass through it", why);
    shortcuts->are_given_up = true;
}

/* A policy in front of the engine may forbid bind mounts, and not say which. */
bool shortcuts_note_refusal(struct shortcuts *shortcuts, const struct shortcut *shortcut, int status,
                            const char *refusal)
{
    if (!shortcut || (status != HTTP_FORBIDDEN && !strstr(refusal, DIRECTORY_PREFIX)))
        return false;
    if (access(shortcut_path(shortcut), F_OK) == 0) /* else it was removed, and the next may do */
        give_up(shortcuts, "the engine cannot mount the worker's files");
    return true;
}

/* What containers have mounted stays with them. */
void shortcuts_keep_from(struct shortcuts *shortcuts, const struct spec *spec)
{
    if (shortcuts->are_given_up || !spec_mounts_host_path(spec, parent_directory()))
        return;
    give_up(shortcuts, "a rule's `volumes` would show the sockets that bypass the engine");
    shortcuts_free(shortcuts);
}

static void release(uv_handle_t *poll)
{
    free(poll);
}

void shortcut_forgo(struct shortcut *shortcut)
{
    if (!shortcut || !shortcut->poll)
        return;
    uv_close((uv_handle_t *)shortcut->poll, release);
    close(shortcut->listener);
    shortcut->poll = NULL;
}

/* The guest is exiting, and the attach will say why. */
static void on_guest_gone(UNUSED void *context, UNUSED const struct error *err)
{
}

static void on_connection(uv_poll_t *poll, UNUSED int status, UNUSED int events)
{
    struct shortcut *shortcut = poll->data;
    int guest = accept4(shortcut->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    shortcut_forgo(shortcut);
    if (guest >= 0)
        shortcut->stream = stream_adopt(shortcut->loop, guest, &shortcut->events, shortcut->context);
}

/* The directory keeps the host's other users out, so the socket can be open to any in the container. */
static bool listen_at(struct shortcut *shortcut, const char *directory, const char *name)
{
    char *path = shortcut->address.sun_path;
    size_t room = sizeof(shortcut->address.sun_path);

    shortcut->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return (size_t)snprintf(path, room, "%s/%s", directory, name) < room &&
           bind(shortcut->listener, (struct sockaddr *)&shortcut->address, sizeof(shortcut->address)) == 0 &&
           chmod(path, 0666) == 0 && listen(shortcut->listener, 1) == 0 &&
           uv_poll_init(loop_uv(shortcut->loop), shortcut->poll, shortcut->listener) == 0;
}

struct shortcut *shortcut_open(struct shortcuts *shortcuts, struct loop *loop, const char *name,
                               void (*data)(void *context, struct slice bytes), void *context)
{
    if (has_lost_directory(shortcuts))
        shortcuts_free(shortcuts);
    if (shortcuts->are_given_up || (!shortcuts->directory && !make_directory(shortcuts)))
        return NULL;

    struct shortcut *shortcut = mem_alloc(sizeof(*shortcut));

    *shortcut = (struct shortcut){.loop = loop,
                                  .address = {.sun_family = AF_UNIX},
                                  .poll = mem_alloc(sizeof(uv_poll_t)),
                                  .events = {.data = data, .failed = on_guest_gone},
                                  .context = context};
    if (listen_at(shortcut, shortcuts->directory, name)) {
        shortcut->poll->data = shortcut;
        uv_poll_start(shortcut->poll, UV_READABLE, on_connection);
        return shortcut;
    }
    if (shortcut->listener >= 0)
        close(shortcut->listener);
    free(shortcut->poll);
    free(shortcut);
    return NULL;
}

const char *shortcut_path(const struct shortcut *shortcut)
{
    return shortcut->address.sun_path;
}

const char *shortcut_lend_file(struct shortcut *shortcut, struct slice content)
{
    shortcut->lent_file = mem_format("%s.file", shortcut_path(shortcut));

    int fd = open(shortcut->lent_file, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
    bool is_written =
        fd >= 0 && fchmod(fd, 0444) == 0 && write(fd, content.data, content.size) == (ssize_t)content.size;

    if (fd >= 0)
        close(fd);
    return is_written ? shortcut->lent_file : NULL;
}

struct buf *shortcut_output(struct shortcut *shortcut)
{
    return shortcut && shortcut->stream ? stream_output(shortcut->stream) : NULL;
}

void shortcut_hang_up(struct shortcut *shortcut)
{
    if (!shortcut)
        return;
    shortcut_forgo(shortcut);
    stream_close(shortcut->stream);
    shortcut->stream = NULL;
}

/* The socket's file has stayed until now, for `docker cp` fails on a container whose mount has no source. */
void shortcut_close(struct shortcut *shortcut)
{
    if (!shortcut)
        return;
    shortcut_hang_up(shortcut);
    unlink(shortcut->address.sun_path);
    if (shortcut->lent_file)
        unlink(shortcut->lent_file);
    free(shortcut->lent_file);
    free(shortcut);
}
