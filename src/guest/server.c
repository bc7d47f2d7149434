#include "guest/server.h"

#include "base/clock.h"
#include "guest/fs.h"
#include "guest/interpreter.h"
#include "guest/message.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SO_NO_FORKS ", so each Python call starts a new interpreter"

enum {
    FD_DOOR,
    FD_CONTROL,
    FD_OUTPUT
};

/* The first byte of the one message that a server sends. */
enum {
    VERDICT_READY = 'R',
    VERDICT_UNFORKABLE = 'U'
};

enum {
    LAST_OUTPUT_BYTES = 1000
};

bool server_init(struct server *server, const struct guest *guest, struct error *err)
{
    void *shared =
        mmap(NULL, guest->slots * sizeof(pid_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int door[2];

    if (shared == MAP_FAILED || !message_pair(door))
        return error_from_errno(err, "cannot prepare for Python");
    *server = (struct server){.guest = guest,
                              .zygotes = shared,
                              .door_outside = door[0],
                              .door_inside = door[1],
                              .control = -1,
                              .output = -1};
    request_init(&server->setup, NULL, NULL);
    return resident_init(&server->resident) || error_from_errno(err, "cannot prepare for Python");
}

void server_disown(struct server *server)
{
    fs_close(&server->door_inside);
    fs_close(&server->resident.door_inside);
    fs_close(&server->control);
    fs_close(&server->output);
    server->pid = 0;
    server->state = SERVER_STOPPED;
}

/* Its zygotes, which have sessions of their own, go on with their calls. It is reaped here so that its time
 * is not taken for a call's. */
static void stop(struct server *server)
{
    if (server->pid > 0) {
        kill(-server->pid, SIGKILL);
        waitpid(server->pid, NULL, 0);
    }
    fs_close(&server->control);
    fs_close(&server->output);
    buf_free(&server->last_output);
    server->pid = 0;
    server->state = SERVER_STOPPED;
}

void server_interrupt(struct server *server)
{
    if (server->state != SERVER_STARTING)
        return;
    stop(server);
    for (int fd; (fd = message_take_fd(server->door_inside)) >= 0;)
        close(fd);
}

/* Such a module would stay as it was, however it was edited. */
static bool preloads_from_workdir(const struct server *server, const char *variable)
{
    const char *workdir = server->guest->workdir;

    return workdir && server->setup.args.size > 0 &&
           slice_starts_with(slice_of(variable), SLICE("PYTHONPATH=")) && strstr(variable, workdir);
}

/* A call's files are in place when it knocks, and a server that loaded one would pass it to later calls. */
static bool check_environment(struct server *server, struct error *err)
{
    AUTO_FREE char *calls = request_path(server->guest->work, 0);

    for (char **variable = request_environment(&server->setup); *variable; variable++)
        if (strstr(*variable, calls) || preloads_from_workdir(server, *variable))
            return error_set(err, ERROR_NONE, "%.*s names the call's directory" SO_NO_FORKS,
                             (int)strcspn(*variable, "="), *variable);
    return true;
}

static bool launch(struct server *server, struct error *err)
{
    AUTO_STRLIST struct strlist words = {0};
    AUTO_CLOSE int root = fs_open_directory(AT_FDCWD, "/");
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    AUTO_CLOSE int far_control = -1;
    AUTO_CLOSE int far_output = -1;
    const struct buf *preload = &server->setup.args;
    int ends[2];

    if (root < 0 || nothing < 0 || !message_pair(ends))
        return error_from_errno(err, "cannot start Python");
    server->control = ends[0];
    far_control = ends[1];

    /* Python's streams keep what they learn of their descriptors, so these are of the kinds that calls get.
     */
    if (!fs_write_all(server->control, interpreter_bundle()) || pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(err, "cannot start Python");
    server->output = ends[0];
    far_output = ends[1];
    fcntl(server->output, F_SETFL, O_NONBLOCK);

    strlist_add(&words, server->guest->is_init ? "container" : "host");
    for (size_t at = 0; at < preload->size; at += strlen(preload->data + at) + 1)
        strlist_add(&words, preload->data + at);

    struct command command = {
        .argv = words.items,
        .envp = request_environment(&server->setup),
        .directory = root,
        .stdio = {nothing, far_output, far_output},
        .extra_fd = far_control,
        .yields_cpu = server->guest->is_init,
    };

    return interpreter_spawn(&command, command.envp, &server->pid, err);
}

static void greet_all(struct server *server)
{
    for (int fd; (fd = message_take_fd(server->door_inside)) >= 0; close(fd)) {
        send(fd, &server->greeting, sizeof(server->greeting), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (server->greeting.forks)
            message_send(server->control, 0, &fd, 1);
    }
}

/* A failure is told to those who wait now. The next to knock gets a new attempt. */
static void settle(struct server *server, struct link *link)
{
    struct greeting *greeting = &server->greeting;

    if (server->owes_hello)
        frame_put(&link->output, FRAME_HELLO, 0,
                  (struct slice){greeting->failure.message, strcspn(greeting->failure.message, "\n")});
    server->owes_hello = false;
    if (greeting->forks)
        traits_read(server->pid, &greeting->traits);
    else
        stop(server);
    fs_close(&server->output);
    server->state = greeting->failure.kind ? SERVER_STOPPED : SERVER_SETTLED;
    greet_all(server);
}

static void start(struct server *server, struct link *link)
{
    stop(server);
    server->state = SERVER_STARTING;
    server->greeting = (struct greeting){0};
    server->deadline_us = clock_now_us() + FRAME_PYTHON_START_SECONDS * US_PER_SECOND;
    if (!check_environment(server, &server->greeting.failure) || !launch(server, &server->greeting.failure))
        settle(server, link);
}

void server_configure(struct server *server, struct frame *frame, struct link *link)
{
    struct error err;

    if (frame->type == FRAME_PRELOAD) {
        server->owes_hello = true;
        start(server, link);
    } else if (frame->type == FRAME_ARG || frame->type == FRAME_ENV) {
        request_add(&server->setup, frame, &err); /* what is too long for this is too long to start with */
    }
}

/* Returns whether there may be more. */
static bool read_output(struct server *server)
{
    struct buf *last = &server->last_output;
    ssize_t count = read(server->output, buf_reserve(last, BUFSIZ), BUFSIZ);

    if (count == 0)
        fs_close(&server->output);
    buf_commit(last, (size_t)MAX(count, 0));
    buf_consume(last, last->size - MIN(last->size, LAST_OUTPUT_BYTES));
    return count > 0;
}

static void read_verdict(struct server *server, struct link *link)
{
    struct error *failure = &server->greeting.failure;
    char text[sizeof(failure->message)] = "";
    ssize_t size = recv(server->control, text, sizeof(text) - 1, MSG_DONTWAIT);

    if (size < 0 && errno == EAGAIN)
        return;
    if (size <= 0) {
        read_output(server);
        error_set(failure, ERROR_IMAGE,
                  "Python ended while it was starting: it must be 3.8 or later, and `preload` must fit in "
                  "`mem_limit`\n%s",
                  buf_text(&server->last_output));
    } else if (text[0] == VERDICT_READY) {
        server->greeting.forks = true;
    } else if (text[0] == VERDICT_UNFORKABLE) {
        error_set(failure, ERROR_NONE, "%s" SO_NO_FORKS, text + 1);
    } else {
        error_set(failure, ERROR_IMAGE, "%s", text + 1);
    }
    settle(server, link);
}

/* Tool code may have killed, stopped or changed it. */
static bool is_sound(const struct server *server)
{
    struct error err;

    return server->pid > 0 && kill(server->pid, SIGCONT) == 0 &&
           traits_verify(server->pid, &server->greeting.traits, &err);
}

int64_t server_watch(const struct server *server, struct pollfd fds[SERVER_FDS])
{
    bool starting = server->state == SERVER_STARTING;

    fds[FD_DOOR] = (struct pollfd){starting ? -1 : server->door_inside, POLLIN, 0};
    fds[FD_CONTROL] = (struct pollfd){server->control, POLLIN, 0};
    fds[FD_OUTPUT] = (struct pollfd){server->output, POLLIN, 0};
    return starting ? server->deadline_us : NEVER;
}

static void tend_start(struct server *server, const struct pollfd fds[SERVER_FDS], struct link *link)
{
    if (fds[FD_OUTPUT].revents)
        read_output(server);
    if (fds[FD_CONTROL].revents) {
        read_verdict(server, link);
    } else if (clock_now_us() >= server->deadline_us) {
        error_set(
            &server->greeting.failure, ERROR_IMAGE,
            "Python took more than %d s to start and import `preload`: preload less, or raise `nano_cpus`",
            FRAME_PYTHON_START_SECONDS);
        settle(server, link);
    }
}

void server_tend(struct server *server, const struct pollfd fds[SERVER_FDS], struct link *link)
{
    char byte;

    if (server->state == SERVER_STARTING) {
        tend_start(server, fds, link);
        return;
    }
    if (fds[FD_CONTROL].revents & POLLHUP)
        stop(server);
    if (!fds[FD_DOOR].revents || recv(server->door_inside, &byte, 1, MSG_PEEK | MSG_DONTWAIT) <= 0)
        return;
    if (server->state == SERVER_STOPPED || (server->greeting.forks && !is_sound(server)))
        start(server, link);
    else
        greet_all(server);
}

int server_knock(int door)
{
    int ends[2];

    if (!message_pair(ends))
        return -1;
    if (!message_send(door, 0, &ends[1], 1))
        fs_close(&ends[0]);
    fs_close(&ends[1]);
    return ends[0];
}
