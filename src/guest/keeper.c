#include "guest/keeper_private.h"

#include "base/clock.h"
#include "guest/echo.h"
#include "guest/files/tool.h"
#include "guest/fs.h"

#include <unistd.h>

/* Each write costs a trip through the engine, so a little output waits a moment for EXIT to join it. */
enum {
    HOLD_US = 2000,
    HOLD_BYTES = 16 * 1024,
};

/* The worker is told when a call sleeps, for then there is room for another. Long calls are seen less often,
 * and one that sleeps least of all: a thousand may do so, and late news of a waking costs only a container.
 */
enum {
    FIRST_LOOK_US = 10000,
    LONGEST_LOOK_US = 1000000,
    LONGEST_LOOK_ASLEEP_US = 30000000,
    LOOK_BACKOFF_ASLEEP = 4,
};

enum {
    FD_INPUT,
    FD_OUTPUT,
    FD_SIGNALS,
    FD_STDOUT,
    FD_STDERR,
    FD_ZYGOTE,
    FD_SERVER
};

static void start_clocks(struct keeper *keeper)
{
    struct call *call = &keeper->call;

    call->tree = own_tree(keeper);
    call->started_us = clock_now_us();
    call->look_us = call->started_us + FIRST_LOOK_US;
    meter_start(&keeper->meter, call->run.max_cpu_us);
    call->earlier_oom_kills = oom_kills(&keeper->guest->oom);
}

static void note_start(struct call *call, bool started)
{
    call->started = started;
    call->faulted = !started;
    call->state = started ? CALL_RUNNING : CALL_OVER;
}

static void say_started(struct keeper *keeper)
{
    frame_put(&keeper->link->output, FRAME_STARTED, keeper->call.id, SLICE(""));
    link_flush(keeper->link);
}

static void advance_python(struct keeper *keeper)
{
    struct call *call = &keeper->call;

    start_clocks(keeper);

    enum python_progress progress = python_advance(&keeper->python, &call->tree, &keeper->fault);

    if (progress != PYTHON_WAITING) {
        note_start(call, progress != PYTHON_FAILED);
        if (call->said_waiting && !call->said_started)
            say_started(keeper);
        call->said_started = call->said_waiting;
        return;
    }
    call->state = CALL_WAITING;
    call->started = false;
    if (keeper->python.zygote.state == ZYGOTE_CALLED && !call->said_waiting) {
        frame_put(&keeper->link->output, FRAME_WAITING, call->id, SLICE(""));
        call->said_waiting = true;
    }
}

static void launch(struct keeper *keeper)
{
    const struct guest *guest = keeper->guest;
    struct call *call = &keeper->call;
    struct error *err = &keeper->fault;
    struct command command = {.yields_cpu = guest->is_init, .oom = getpid() == 1 ? &guest->oom : NULL};

    if (!request_complete(&keeper->request, call->run.flags, &command, err) ||
        !capture_open(&keeper->out, call->id, &call->run, err) ||
        !capture_open(&keeper->err, call->id, &call->run, err)) {
        note_start(call, false);
        return;
    }
    command.stdio[STDOUT_FILENO] = keeper->out.write_fd;
    command.stdio[STDERR_FILENO] = keeper->err.write_fd;
    if (call->run.flags & RUN_PYTHON) {
        python_begin(&keeper->python, &keeper->request, &command, call->run.flags);
        keeper->out.write_fd = keeper->err.write_fd = -1;
        advance_python(keeper);
    } else {
        start_clocks(keeper);
        command.must_run = call->run.flags & RUN_BACKGROUND;
        note_start(call, spawn(&command, &call->tree.main, err));
    }
}

static void launch_file_tool(struct keeper *keeper)
{
    struct call *call = &keeper->call;

    start_clocks(keeper);
    note_start(call, file_tool_start(keeper->guest, &keeper->request, keeper->link, call->id,
                                     &call->tree.main, &keeper->fault));
    if (call->tree.main == 0)
        call->state = CALL_OVER;
}

static void run(struct keeper *keeper, struct frame *frame)
{
    struct call *call = &keeper->call;

    call->state = CALL_OVER;
    if (!frame_take_prefix(frame, &call->run, sizeof(call->run)))
        keeper->link->closed = true;
    else if (!call->faulted && (call->run.flags & RUN_FILE_TOOL))
        launch_file_tool(keeper);
    else if (!call->faulted && keeper->request.args.size > 0)
        launch(keeper);
    if (call->started && (call->run.flags & RUN_BACKGROUND))
        say_started(keeper);
}

/* A call is over when its main process is, except that a cancelled one's other processes get their grace,
 * and that one in the background lasts as long as any of its processes. */
static void reap(struct keeper *keeper)
{
    struct call *call = &keeper->call;
    struct zygote *zygote = &keeper->python.zygote;

    tree_reap(&call->tree);
    if (call->state != CALL_RUNNING)
        return;
    if (!call->tree.root) {
        bool lingers = call->cancelled || (call->run.flags & RUN_BACKGROUND);

        if (call->tree.main == 0 && !(lingers && tree_has_living(&call->tree)))
            call->state = CALL_OVER;
        return;
    }
    zygote_listen(zygote, &call->tree);
    if (zygote->state != ZYGOTE_BUSY && !call->cancelled && !python_has_begun(&keeper->python))
        advance_python(keeper);
    else if (zygote->state != ZYGOTE_BUSY || (call->tree.main == 0 && !call->cancelled))
        call->state = CALL_OVER;
}

static void cancel(struct keeper *keeper)
{
    struct call *call = &keeper->call;

    reap(keeper);
    if (call->cancelled || call->state == CALL_NONE || call->state == CALL_OVER)
        return;
    call->cancelled = true;
    if (call->state != CALL_RUNNING) {
        call->state = CALL_OVER;
        return;
    }
    tree_terminate(&call->tree);
    call->kill_us = clock_now_us() + FRAME_KILL_GRACE_MS * US_PER_MS;
}

/* After a fault, the rest of the request is still taken and credited. */
static void add_to_request(struct keeper *keeper, struct frame *frame)
{
    struct call *call = &keeper->call;

    if (!call->faulted)
        call->faulted = !request_add(&keeper->request, frame, &keeper->fault);
    call->owed += (uint32_t)frame->whole.size;
    link_put_credit(keeper->link, call->id, &call->owed);
}

static void handle(struct keeper *keeper, struct frame *frame)
{
    struct call *call = &keeper->call;

    if (frame->call == 0) {
        server_configure(keeper->server, frame, keeper->link);
        return;
    }
    if (echo_take(keeper->link, *frame))
        return;
    if (frame->type == FRAME_CANCEL) {
        if (frame->call == call->id)
            cancel(keeper);
        return;
    }
    if (call->state == CALL_NONE)
        *call = (struct call){
            .state = CALL_ARRIVING, .id = frame->call, .tree = own_tree(keeper), .kill_us = NEVER};
    if (call->state != CALL_ARRIVING || frame->call != call->id)
        keeper->link->closed = true;
    else if (frame->type == FRAME_RUN)
        run(keeper, frame);
    else
        add_to_request(keeper, frame);
}

/* Writes unless it is worth waiting. Output that is watched waits only if more has just gone. */
static void flush_or_hold(struct keeper *keeper)
{
    struct link *link = keeper->link;

    if (keeper->call.state == CALL_RUNNING && link->output.size > 0 && link->output.size < HOLD_BYTES) {
        int64_t now_us = clock_now_us();
        int64_t since_us = keeper->call.run.flags & RUN_STREAM ? keeper->call.flushed_us : now_us;

        keeper->flush_us = MIN(keeper->flush_us, since_us + HOLD_US);
        if (now_us < keeper->flush_us)
            return;
        keeper->call.flushed_us = now_us;
    }
    keeper->flush_us = NEVER;
    link_flush(link);
}

static void inspect_sleep(struct keeper *keeper, int64_t now_us)
{
    struct call *call = &keeper->call;

    if (tree_is_asleep(&call->tree) != call->asleep) {
        call->asleep = !call->asleep;
        call->asleep_since_us = now_us;
        frame_put(&keeper->link->output, FRAME_ASLEEP, call->id, BYTES_OF(call->asleep));
    }
    if (call->asleep)
        call->presumed_asleep_us =
            now_us + MIN(LOOK_BACKOFF_ASLEEP * (now_us - call->asleep_since_us), LONGEST_LOOK_ASLEEP_US);
}

static void look_for_sleep(struct keeper *keeper)
{
    struct call *call = &keeper->call;
    int64_t now_us = clock_now_us();

    if (now_us < call->look_us)
        return;
    if (call->tree.root)
        zygote_nudge(&keeper->python.zygote);
    if (now_us >= call->presumed_asleep_us)
        inspect_sleep(keeper, now_us);
    call->look_us = now_us + MIN(now_us - call->started_us, LONGEST_LOOK_US);
    if (!call->tree.root) /* no zygote to nudge */
        call->look_us = MAX(call->look_us, call->presumed_asleep_us);
}

static int64_t next_duty_us(const struct keeper *keeper)
{
    const struct call *call = &keeper->call;

    if (call->state == CALL_WAITING)
        return call->look_us;
    return call->state == CALL_RUNNING ? MIN(MIN(call->kill_us, call->look_us), keeper->meter.check_us)
                                       : NEVER;
}

static void do_duties(struct keeper *keeper)
{
    struct call *call = &keeper->call;

    if (call->state == CALL_WAITING) {
        if (clock_now_us() >= call->look_us)
            zygote_nudge(&keeper->python.zygote);
        advance_python(keeper);
    }
    if (call->state == CALL_RUNNING &&
        (clock_now_us() >= call->kill_us || meter_check(&keeper->meter, &call->tree)))
        call->state = CALL_OVER;
    if (call->state == CALL_RUNNING)
        look_for_sleep(keeper);
}

static void await_events(struct keeper *keeper)
{
    struct link *link = keeper->link;
    struct call *call = &keeper->call;
    bool congested = link_is_congested(link);
    bool blocked = link->output.size > 0 && keeper->flush_us == NEVER;
    bool hears_zygote = call->state == CALL_WAITING || (call->state == CALL_RUNNING && call->tree.root);
    int64_t silence_us = link_check_silence(link);
    struct pollfd fds[FD_SERVER + SERVER_FDS] = {
        [FD_INPUT] = {link->input_fd, POLLIN, 0},
        [FD_OUTPUT] = {blocked ? link->output_fd : -1, POLLOUT, 0},
        [FD_SIGNALS] = {keeper->signals, POLLIN, 0},
        [FD_STDOUT] = {congested ? -1 : keeper->out.fd, POLLIN, 0},
        [FD_STDERR] = {congested ? -1 : keeper->err.fd, POLLIN, 0},
        [FD_ZYGOTE] = {hears_zygote ? keeper->python.zygote.fd : -1, POLLIN, 0},
    };
    int64_t server_us = server_watch(keeper->server, &fds[FD_SERVER]);

    poll_until(fds, ARRAY_SIZE(fds),
               MIN(MIN(silence_us, server_us), MIN(next_duty_us(keeper), keeper->flush_us)));
    server_tend(keeper->server, &fds[FD_SERVER], link);
    if (fds[FD_INPUT].revents)
        link_receive(link);
    if (fds[FD_SIGNALS].revents)
        signals_take(keeper->signals);
    if (fds[FD_SIGNALS].revents || fds[FD_ZYGOTE].revents)
        reap(keeper);
    capture_poll(&keeper->out, fds[FD_STDOUT].revents);
    capture_poll(&keeper->err, fds[FD_STDERR].revents);
    do_duties(keeper);
}

void keeper_run(const struct guest *guest, unsigned slot, struct link *link, int signals,
                struct server *server, struct wiper *wiper)
{
    AUTO_FREE char *path = request_path(guest->work, slot);
    struct keeper keeper = {
        .guest = guest,
        .link = link,
        .wiper = wiper,
        .signals = signals,
        .server = server,
        .out = {.link = link, .type = FRAME_STDOUT, .fd = -1, .write_fd = -1},
        .err = {.link = link, .type = FRAME_STDERR, .fd = -1, .write_fd = -1},
        .meter = meter_open(getpid() == 1),
        .flush_us = NEVER,
    };
    struct frame frame;

    request_init(&keeper.request, path, guest->workdir);
    python_init(&keeper.python, server, &server->zygotes[slot]);
    keeper.call.tree = own_tree(&keeper);
    for (flush_or_hold(&keeper); !link->closed; flush_or_hold(&keeper)) {
        await_events(&keeper);
        while (!link->closed && link_next(link, &frame))
            handle(&keeper, &frame);
        if (keeper.call.state == CALL_OVER)
            keeper_finish(&keeper);
    }
    tree_kill(&(struct tree){0}, &keeper.fault);
    fs_remove(path);
}
