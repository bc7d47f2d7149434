#include "guest/steward.h"

#include "base/clock.h"
#include "guest/fs.h"
#include "guest/message.h"
#include "guest/python.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    /* Its other threads could keep it from answering the door for good. */
    ANSWER_PATIENCE_SECONDS = FRAME_PYTHON_START_SECONDS,
    NUDGE_MS = 100,
};

struct steward {
    struct resident *resident;
    struct request request;
    struct python python;
    struct tree tree; /* whose main process is the interpreter */
    int signals;
    int control; /* takes each caller's socket; gives a byte as receipt, and later the exit code */
};

static bool launch(struct steward *steward, const struct guest *guest, struct error *err)
{
    struct request *request = &steward->request;
    struct python *python = &steward->python;
    struct command command = {.yields_cpu = guest->is_init};
    bool replaces = steward->resident->record->history != RESIDENT_NEVER_RAN;
    enum python_progress progress;
    int ends[2];

    if (!message_pair(ends))
        return error_from_errno(err, "cannot start Python");
    steward->control = ends[0];
    request->input = ends[1];
    buf_printf(&request->args, "resident%c%s%c", '\0', replaces ? "replacement" : "first", '\0');
    buf_append(&request->env, request_own_variables(python->setup));
    if (!request_complete(request, 0, &command, err))
        return false;
    command.stdio[STDOUT_FILENO] = command.stdio[STDERR_FILENO] = STDOUT_FILENO;
    python_begin(python, request, &command, 0);
    while ((progress = python_advance(python, &steward->tree, err)) == PYTHON_WAITING) {
        poll_until(&(struct pollfd){python->zygote.fd, POLLIN, 0}, 1, clock_now_us() + NUDGE_MS * US_PER_MS);
        zygote_nudge(&python->zygote);
    }
    fs_close(&request->input);
    return progress != PYTHON_FAILED;
}

static bool is_alive(const struct steward *steward)
{
    return steward->tree.main && (!steward->tree.root || steward->python.zygote.state == ZYGOTE_BUSY);
}

/* Waits for input on `fd`, for `caller` to hang up, or for the interpreter to end. Returns whether it was the
 * first. Either descriptor may be -1. */
static bool await(struct steward *steward, int fd, int caller, int64_t deadline_us)
{
    struct tree *tree = &steward->tree;

    while (is_alive(steward) && clock_now_us() < deadline_us) {
        struct pollfd fds[] = {
            {fd, POLLIN, 0},
            {caller, 0, 0},
            {tree->root ? steward->python.zygote.fd : steward->signals, POLLIN, 0},
        };

        poll_until(fds, ARRAY_SIZE(fds), deadline_us);
        if (fds[2].revents && tree->root) {
            zygote_listen(&steward->python.zygote, tree);
        } else if (fds[2].revents) {
            signals_take(steward->signals);
            tree_reap(tree);
        } else if (fds[0].revents || fds[1].revents) {
            return fds[0].revents;
        }
    }
    return false;
}

/* Returns the interpreter's next byte, or -1 if await() ended otherwise. */
static int hear(struct steward *steward, int caller, int64_t deadline_us)
{
    unsigned char byte;

    while (await(steward, steward->control, caller, deadline_us)) {
        ssize_t count = recv(steward->control, &byte, 1, MSG_DONTWAIT);

        if (count == 1)
            return byte;
        if (count == 0 || errno != EAGAIN)
            fs_close(&steward->control); /* it is exiting, or has become another program */
    }
    return -1;
}

/* Kills the interpreter and all that it started. Returns whether they are known to be gone. */
static bool kill_all(struct steward *steward)
{
    struct error err;

    if (!steward->tree.root)
        return tree_kill(&steward->tree, &err);
    zygote_kill_call(&steward->python.zygote, &steward->tree);
    return steward->python.zygote.state == ZYGOTE_EMPTY;
}

static bool report(int caller, const struct zygote_report *report)
{
    return send(caller, report, sizeof(*report), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

/* Returns false if the interpreter does not take the caller's socket. */
static bool introduce(struct steward *steward, int caller)
{
    struct tree *tree = &steward->tree;
    struct greeting greeting = {.forks = true};

    kill(tree->main, SIGCONT);
    if (!message_send(steward->control, 0, &caller, 1) ||
        hear(steward, -1, clock_now_us() + ANSWER_PATIENCE_SECONDS * US_PER_SECOND) < 0)
        return false;
    steward->resident->record->history = RESIDENT_HAS_RUN;
    tree_restart_cpu_count(tree);
    send(caller, &greeting, sizeof(greeting), MSG_DONTWAIT | MSG_NOSIGNAL);
    report(caller, &(struct zygote_report){
                       .kind = REPORT_FORKED, .pid = tree->main, .zygote = tree->root ?: getpid()});
    return true;
}

/* Returns the exit code, or -1 if the interpreter cannot go on. */
static int await_code(struct steward *steward, int caller)
{
    int code = hear(steward, caller, NEVER);

    if (code < 0 && is_alive(steward)) { /* the keeper is gone, and cannot stop the code */
        tree_terminate(&steward->tree);
        code = hear(steward, -1, clock_now_us() + FRAME_KILL_GRACE_MS * US_PER_MS);
    }
    return code >= 0 && tree_kill_all_but_main(&steward->tree) ? code : -1;
}

static void turn_away(struct steward *steward, int caller)
{
    struct error err;

    if (steward->resident->record->history == RESIDENT_HAS_RUN) {
        resident_tell_loss(steward->resident, caller);
        return;
    }
    error_set(&err, ERROR_IMAGE,
              "Python ended while it was starting: `persist` needs 3.8 or later, and room in `mem_limit`");
    resident_refuse(caller, &err);
}

/* Sees one call through. Returns whether the interpreter can take another. */
static bool serve(struct steward *steward, int caller)
{
    struct tree *tree = &steward->tree;
    struct zygote_report end = {.kind = REPORT_REAPED_LAST, .pid = tree->main};

    if (!introduce(steward, caller)) {
        turn_away(steward, caller);
        return false;
    }

    int code = await_code(steward, caller);

    if (code < 0 && !kill_all(steward))
        return false;
    end.status = code < 0 ? tree->status : code << 8; /* as from wait() */
    end.cpu_us = (int64_t)tree_cpu_us(tree);
    end.peak_memory_bytes = (int64_t)tree_peak_memory_bytes(tree);
    if (report(caller, &end) && code < 0)
        steward->resident->record->history = RESIDENT_LOSS_TOLD;

    /* Until it hangs up, the keeper may still send signals that are meant for this call. */
    await(steward, -1, caller, NEVER);
    return code >= 0;
}

static void serve_all(struct steward *steward, int caller)
{
    int door = steward->resident->door_inside;

    while (caller >= 0 && serve(steward, caller)) {
        close(caller);
        caller = await(steward, door, -1, NEVER) ? message_take_fd(door) : -1;
    }
}

/* Lets go of all that is the router's or another call's. Standard output becomes /dev/null. */
static bool leave_router(const struct server *server, int caller, struct error *err)
{
    const int kept[] = {server->door_outside, server->resident.door_inside, caller};
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    if (!fs_close_others(kept, ARRAY_SIZE(kept)))
        return error_from_errno(err, "cannot start Python");

    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

    return (dup2(nothing, STDIN_FILENO) >= 0 && dup2(nothing, STDOUT_FILENO) >= 0 &&
            prctl(PR_SET_CHILD_SUBREAPER, 1) == 0) ||
           error_from_errno(err, "cannot start Python");
}

void steward_run(struct server *server, int caller)
{
    struct steward steward = {.resident = &server->resident};
    struct error err;
    bool has_left = leave_router(server, caller, &err);

    request_init(&steward.request, NULL, server->guest->workdir);
    python_init(&steward.python, server, &server->resident.record->zygote);
    steward.signals = signals_watch_children();
    if (has_left && (steward.signals >= 0 || error_from_errno(&err, "cannot start Python")) &&
        launch(&steward, server->guest, &err))
        serve_all(&steward, caller);
    else
        resident_refuse(caller, &err);
    _exit(kill_all(&steward) ? EXIT_SUCCESS : EXIT_FAILURE);
}
