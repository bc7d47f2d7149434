#include "guest/keeper.h"

#include "base/clock.h"
#include "guest/capture.h"
#include "guest/collect.h"
#include "guest/fs.h"
#include "guest/meter.h"
#include "guest/request.h"
#include "guest/tree.h"
#include "guest/wipe.h"

#include <sys/wait.h>
#include <unistd.h>

/* Each write costs a trip through the engine, so a little output waits a moment for EXIT to join it. */
enum {
    HOLD_US = 2000,
    HOLD_BYTES = 16 * 1024,
};

/* The worker is told when a call sleeps, for then there is room for another. Long calls are seen less often.
 */
enum {
    FIRST_LOOK_US = 10000,
    LONGEST_LOOK_US = 1000000
};

enum call_state {
    CALL_NONE,
    CALL_ARRIVING,
    CALL_RUNNING,
    CALL_OVER, /* and yet to be reported */
};

struct call {
    enum call_state state;
    uint32_t id;
    uint32_t owed; /* credit */
    struct frame_run run;
    struct tree tree;
    struct meter meter;
    uint64_t earlier_oom_kills;
    int64_t kill_us; /* when its grace ends, if it is cancelled */
    int64_t started_us;
    int64_t look_us; /* when to see next whether it sleeps */
    bool started, cancelled, faulted, asleep;
};

struct keeper {
    const struct guest *guest;
    struct link *link;
    struct wiper *wiper;
    int signals;

    struct call call;
    struct error fault;
    struct request request;
    struct capture out, err;
    int64_t flush_us; /* until when output is being held, or NEVER */
};

static bool launch(struct keeper *keeper, struct error *err)
{
    const struct guest *guest = keeper->guest;
    struct call *call = &keeper->call;
    struct command command = {.yields_cpu = guest->is_init, .oom = getpid() == 1 ? &guest->oom : NULL};
    AUTO_CLOSE int out_fd = -1;
    AUTO_CLOSE int err_fd = -1;

    if (!request_complete(&keeper->request, call->run.flags, &command, err) ||
        !capture_open(&keeper->out, call->id, &call->run, &out_fd, err) ||
        !capture_open(&keeper->err, call->id, &call->run, &err_fd, err))
        return false;
    command.stdio[STDOUT_FILENO] = out_fd;
    command.stdio[STDERR_FILENO] = err_fd;
    call->started_us = clock_now_us();
    call->look_us = call->started_us + FIRST_LOOK_US;
    call->meter = meter_start(call->run.max_cpu_us);
    call->earlier_oom_kills = oom_kills(&guest->oom);
    return spawn(&command, &call->tree.main, err);
}

static void run(struct keeper *keeper, struct frame *frame)
{
    struct call *call = &keeper->call;

    call->state = CALL_OVER;
    if (!frame_take_prefix(frame, &call->run, sizeof(call->run))) {
        keeper->link->closed = true;
        return;
    }
    if (call->faulted || keeper->request.args.size == 0)
        return;
    call->started = launch(keeper, &keeper->fault);
    call->faulted = !call->started;
    if (call->started)
        call->state = CALL_RUNNING;
}

/* A call is over when its main process is, except that a cancelled one's other processes get their grace. */
static void reap(struct call *call)
{
    bool any_left = tree_reap(&call->tree);

    if (call->state == CALL_RUNNING && call->tree.main == 0 && !(call->cancelled && any_left))
        call->state = CALL_OVER;
}

static void cancel(struct call *call)
{
    reap(call);
    if (call->cancelled || call->state == CALL_NONE || call->state == CALL_OVER)
        return;
    call->cancelled = true;
    if (call->state == CALL_ARRIVING) {
        call->state = CALL_OVER;
        return;
    }
    tree_terminate();
    call->kill_us = clock_now_us() + FRAME_KILL_GRACE_MS * US_PER_MS;
}

/* After a fault, the rest of the request is still taken and credited. */
static void add_to_request(struct keeper *keeper, struct frame *frame)
{
    struct call *call = &keeper->call;

    if (frame->type == FRAME_BLOCK_BEGIN || frame->type == FRAME_BLOCK_DATA || frame->type == FRAME_BLOCK_END)
        buf_append(&keeper->link->output, frame->whole);
    else if (!call->faulted)
        call->faulted = !request_add(&keeper->request, frame, &keeper->fault);
    call->owed += (uint32_t)frame->whole.size;
    link_put_credit(keeper->link, call->id, &call->owed);
}

static void handle(struct keeper *keeper, struct frame *frame)
{
    struct call *call = &keeper->call;

    if (frame->type == FRAME_HEARTBEAT)
        return;
    if (frame->type == FRAME_CANCEL) {
        if (frame->call == call->id)
            cancel(call);
        return;
    }
    if (call->state == CALL_NONE)
        *call = (struct call){.state = CALL_ARRIVING, .id = frame->call, .kill_us = NEVER};
    if (call->state != CALL_ARRIVING || frame->call != call->id)
        keeper->link->closed = true;
    else if (frame->type == FRAME_RUN)
        run(keeper, frame);
    else
        add_to_request(keeper, frame);
}

static struct frame_exit describe_exit(const struct keeper *keeper)
{
    const struct call *call = &keeper->call;
    int status = call->tree.status;
    struct frame_exit result = {
        .flags = call->cancelled ? EXIT_CANCELLED : 0,
        .code = (uint16_t)(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)),
        .signal = (uint16_t)(WIFSIGNALED(status) ? WTERMSIG(status) : 0),
        .cpu_us = call->tree.cpu_us,
        .peak_memory_bytes = call->tree.peak_memory_bytes,
    };

    if (!call->started)
        result.flags |= EXIT_NOT_STARTED;
    else if (call->tree.main != 0)
        result.flags |= EXIT_UNKNOWN;
    if (call->meter.exceeded || (call->run.max_cpu_us > 0 && result.cpu_us > call->run.max_cpu_us))
        result.flags |= EXIT_CPU_LIMIT;
    if (result.code != 0 && oom_kills(&keeper->guest->oom) > call->earlier_oom_kills)
        result.flags |= EXIT_OOM;
    return result;
}

static void report(struct keeper *keeper)
{
    const struct request *request = &keeper->request;
    struct call *call = &keeper->call;
    struct frame_exit result = describe_exit(keeper);

    capture_finish(&keeper->out);
    capture_finish(&keeper->err);
    if (call->started && request->globs.size > 0)
        call->faulted = !collect_files(keeper->link, call->id, request->directory, buf_slice(&request->globs),
                                       call->run.max_file_bytes, &keeper->fault);
    if (call->faulted)
        link_put_fault(keeper->link, call->id, &keeper->fault);
    link_put_exit(keeper->link, call->id, &result);
}

/* Fails if the sandbox is not fit for another call. */
static bool tidy(struct keeper *keeper, struct error *err)
{
    const struct guest *guest = keeper->guest;
    bool used_directory = keeper->request.directory >= 0;

    request_reset(&keeper->request);
    if (!used_directory && keeper->call.faulted && keeper->fault.kind == ERROR_SYSTEM) {
        *err =
            keeper->fault; /* not even the directory could be made, and the next call would fare no better */
        return false;
    }
    if (!used_directory)
        return true;
    if (!traits_verify(&guest->traits, err))
        return false;
    if (!fs_remove(keeper->request.path))
        return error_from_errno(err, "cannot remove the call's directory");
    if (keeper->wiper && !wiper_wipe(keeper->wiper, err))
        return false;
    return access(guest->work, W_OK | X_OK) == 0 || error_from_errno(err, "cannot use %s", guest->work);
}

static void finish(struct keeper *keeper)
{
    struct call *call = &keeper->call;
    struct error reason;
    bool fit = tree_kill(&call->tree, &reason);

    report(keeper);

    /* With other slots, the caller's next call could start in one of them, and find the disk still full. */
    if (keeper->guest->slots == 1 && !(call->run.flags & RUN_BUSY))
        link_flush(keeper->link);
    fit = tidy(keeper, &reason) && fit;
    link_put_release(keeper->link, call->id, fit ? NULL : &reason);
    call->state = CALL_NONE;
}

/* Writes unless it is worth waiting. */
static void flush_or_hold(struct keeper *keeper)
{
    struct link *link = keeper->link;

    if (keeper->call.state == CALL_RUNNING && link->output.size > 0 && link->output.size < HOLD_BYTES) {
        int64_t now_us = clock_now_us();

        keeper->flush_us = MIN(keeper->flush_us, now_us + HOLD_US);
        if (now_us < keeper->flush_us)
            return;
    }
    keeper->flush_us = NEVER;
    link_flush(link);
}

static void look_for_sleep(struct keeper *keeper)
{
    struct call *call = &keeper->call;
    int64_t now_us = clock_now_us();

    if (now_us < call->look_us)
        return;
    call->look_us = now_us + MIN(now_us - call->started_us, LONGEST_LOOK_US);
    if (tree_is_asleep() == call->asleep)
        return;
    call->asleep = !call->asleep;
    frame_put(&keeper->link->output, FRAME_ASLEEP, call->id, BYTES_OF(call->asleep));
}

static void await_events(struct keeper *keeper)
{
    struct link *link = keeper->link;
    struct call *call = &keeper->call;
    bool congested = link_is_congested(link);
    bool blocked = link->output.size > 0 && keeper->flush_us == NEVER;
    int64_t due_us =
        call->state == CALL_RUNNING ? MIN(MIN(call->kill_us, call->look_us), call->meter.check_us) : NEVER;
    int64_t silence_us = link_check_silence(link);
    struct pollfd fds[] = {
        {link->input_fd, POLLIN, 0},
        {keeper->signals, POLLIN, 0},
        {congested ? -1 : keeper->out.fd, POLLIN, 0},
        {congested ? -1 : keeper->err.fd, POLLIN, 0},
        {blocked ? link->output_fd : -1, POLLOUT, 0},
    };

    poll_until(fds, ARRAY_SIZE(fds), MIN(silence_us, MIN(due_us, keeper->flush_us)));
    if (fds[0].revents)
        link_receive(link);
    if (fds[1].revents) {
        signals_take(keeper->signals);
        reap(call);
    }
    capture_poll(&keeper->out, fds[2].revents);
    capture_poll(&keeper->err, fds[3].revents);
    if (call->state == CALL_RUNNING &&
        (clock_now_us() >= call->kill_us || meter_check(&call->meter, &call->tree)))
        call->state = CALL_OVER;
    if (call->state == CALL_RUNNING)
        look_for_sleep(keeper);
}

void keeper_run(const struct guest *guest, unsigned slot, struct link *link, int signals, struct wiper *wiper)
{
    AUTO_FREE char *path = request_path(guest->work, slot);
    struct keeper keeper = {
        .guest = guest,
        .link = link,
        .wiper = wiper,
        .signals = signals,
        .out = {.link = link, .type = FRAME_STDOUT, .fd = -1},
        .err = {.link = link, .type = FRAME_STDERR, .fd = -1},
        .flush_us = NEVER,
    };
    struct frame frame;

    request_init(&keeper.request, path);
    for (flush_or_hold(&keeper); !link->closed; flush_or_hold(&keeper)) {
        await_events(&keeper);
        while (!link->closed && link_next(link, &frame))
            handle(&keeper, &frame);
        if (keeper.call.state == CALL_OVER)
            finish(&keeper);
    }
    tree_kill(&keeper.call.tree, &keeper.fault);
    fs_remove(path);
}
