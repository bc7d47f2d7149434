#include "guest/router_private.h"

#include "base/clock.h"
#include "guest/echo.h"
#include "guest/fs.h"
#include "guest/keeper.h"
#include "guest/tree.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FD_INPUT,
    FD_OUTPUT,
    FD_SIGNALS,
    FD_RESIDENT,
    FD_KEEPERS,
    FD_SERVER,
    FIXED_FDS = FD_SERVER + SERVER_FDS
};

enum {
    KEEPERS_PER_TURN = 64
};

/* Closing alone would leave it in the set for as long as any child has a copy. */
void slot_disconnect(struct router *router, struct slot *slot)
{
    if (router->epoll >= 0 && slot->link.input_fd >= 0)
        epoll_ctl(router->epoll, EPOLL_CTL_DEL, slot->link.input_fd, NULL);
    fs_close(&slot->link.input_fd);
    fs_close(&slot->far_end);
    link_free(&slot->link);
    slot->link = (struct link){.input_fd = -1, .output_fd = -1};
}

static _Noreturn void become_keeper(struct router *router, unsigned index)
{
    int fd = router->slots[index].far_end;
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    server_disown(router->server);
    inquiries_free(&router->inquiries);
    background_free(&router->background);
    router->slots[index].far_end = -1;
    fs_close(&router->epoll);
    for (unsigned i = 0; i < router->used; i++)
        slot_disconnect(router, &router->slots[i]);

    /* Let go of the worker's channel, but keep its numbers taken. */
    link_free(router->link);
    dup2(fd, router->link->input_fd);
    dup2(fd, router->link->output_fd);
    close(fd);

    close(router->signals);
    router->signals = signals_watch_children();
    if (router->signals < 0)
        _exit(EXIT_FAILURE);

    struct link link = link_open(router->link->input_fd, router->link->output_fd, false);

    keeper_run(router->guest, index, &link, router->signals, router->server, NULL);
    _exit(EXIT_SUCCESS);
}

/* Leaves errno on failure. */
static bool start_keeper(struct router *router, unsigned index)
{
    struct slot *slot = &router->slots[index];
    int ends[2];

    if (slot->far_end < 0) {
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
            return false;
        slot->link = link_open(ends[0], ends[0], false);
        slot->far_end = ends[1];
        if (epoll_ctl(router->epoll, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN, {slot}}) < 0)
            return false;
    }
    router->used = MAX(router->used, index + 1);

    pid_t pid = oom_fork(&router->guest->oom);

    if (pid == 0)
        become_keeper(router, index);
    router->keepers[index] = MAX(pid, 0);
    return pid > 0;
}

void router_find_keeper(struct router *router, unsigned index)
{
    struct slot *slot = &router->slots[index];

    if (router->keepers[index] || start_keeper(router, index))
        return;
    slot->call.orphaned = true;
    slot->call.fork_error = errno;
    router->used = MAX(router->used, index + 1);
    slot_disconnect(router, slot);
}

static bool has_call(const struct slot *slot, uint32_t id)
{
    return slot->call.state != CALL_NONE && slot->call.id == id && !slot->call.process;
}

static struct slot *slot_of(struct router *router, uint32_t id)
{
    if (has_call(router->newest, id))
        return router->newest;
    for (struct slot *slot = router->slots; slot < router->slots + router->used; slot++)
        if (has_call(slot, id))
            return slot;
    return NULL;
}

/* Takes the first free slot, so that few keepers are made and those stay in the processor's caches. */
static struct slot *admit(struct router *router, uint32_t id)
{
    for (unsigned i = 0; i < router->guest->slots; i++) {
        struct slot *slot = &router->slots[i];

        if (slot->call.state != CALL_NONE)
            continue;
        slot->call = (struct call){
            .state = CALL_ARRIVING,
            .id = id,
            .offset = slot->link.written + slot->link.output.size,
            .earlier_oom_kills = oom_kills(&router->guest->oom),
        };
        router_find_keeper(router, i);
        router->newest = slot;
        return slot;
    }
    router->link->closed = true;
    return NULL;
}

static void cancel(struct slot *slot)
{
    if (!slot->call.orphaned)
        frame_put(&slot->link.output, FRAME_CANCEL, slot->call.id, SLICE(""));
    slot->call.cancelled = true;
}

/* Takes note of a RUN. Returns false, having ended the request, if it is for a background process too many.
 */
static bool allow_run(struct router *router, struct slot *slot, struct frame frame)
{
    struct frame_run run;
    struct error err;
    unsigned count = 0;

    if (!frame_take_prefix(&frame, &run, sizeof(run)) || !(run.flags & RUN_BACKGROUND))
        return true;
    for (unsigned i = 0; i < router->used; i++)
        count += router->slots[i].call.in_background;
    if (count < FRAME_MAX_PROCESSES) {
        slot->call.in_background = true;
        slot->call.max_output_bytes = run.max_output_bytes;
        return true;
    }
    error_set(&err, ERROR_TOO_LARGE,
              "a session may run %d background processes at once; end one with `process_kill`",
              FRAME_MAX_PROCESSES);
    link_put_fault(router->link, slot->call.id, &err);
    cancel(slot);
    return false;
}

static void pass_to_keeper(struct router *router, struct frame *frame)
{
    if (frame->call == 0) {
        if (frame->type == FRAME_ENV) /* later keepers inherit it, but the first is already forked */
            buf_append(&router->slots[0].link.output, frame->whole);
        server_configure(router->server, frame, router->link);
        return;
    }
    if (echo_take(router->link, *frame) || inquiries_take(&router->inquiries, frame))
        return;

    struct slot *slot = slot_of(router, frame->call);

    if (!slot && frame->type != FRAME_CANCEL)
        slot = admit(router, frame->call);
    if (!slot || slot->call.state == CALL_EXITED)
        return;
    if (frame->type == FRAME_RUN || frame->type == FRAME_CANCEL)
        slot->call.state = CALL_SENT;
    if (frame->type == FRAME_RUN && !allow_run(router, slot, *frame))
        return;
    slot->call.cancelled |= frame->type == FRAME_CANCEL;
    slot->call.owed += (uint32_t)frame->whole.size;
    if (!slot->call.orphaned)
        buf_append(&slot->link.output, frame->whole);
}

static void put_release(struct router *router, const struct call *call)
{
    struct error reason;
    bool fit = router->has_survivors ? error_set(&reason, ERROR_SANDBOX, TREE_SURVIVORS)
                                     : traits_verify(0, &router->guest->traits, &reason);

    link_put_release(router->link, call->id, fit ? NULL : &reason);
}

static void vacate(struct router *router, struct call *call)
{
    if (call->process)
        background_end(&router->background, call->process);
    call->process = NULL;
    call->in_background = false;
    call->state = CALL_NONE;
}

void router_release(struct router *router, struct call *call)
{
    if (!call->process)
        put_release(router, call);
    vacate(router, call);
}

/* The keeper stays with the program, and the worker's next call takes another. */
static void detach(struct router *router, struct call *call)
{
    call->process = background_add(&router->background, call->id, call->max_output_bytes);
    link_put_exit(router->link, call->id,
                  &(struct frame_exit){.flags = call->cancelled ? EXIT_CANCELLED : 0});
    put_release(router, call);
}

void router_pass_to_worker(struct router *router, struct slot *slot)
{
    struct call *call = &slot->call;
    struct frame frame;
    uint32_t credit;

    while (link_next(&slot->link, &frame)) {
        if (frame.type == FRAME_READY) {
            router_release(router, call);
            continue;
        }
        if (call->process)
            process_absorb(call->process, &frame);
        else if (call->in_background && frame.type == FRAME_STARTED)
            detach(router, call);
        else
            buf_append(&router->link->output, frame.whole);
        if (frame.type == FRAME_CREDIT && frame_take_prefix(&frame, &credit, sizeof(credit)))
            call->owed -= credit;
        else if (frame.type == FRAME_EXIT)
            call->state = CALL_EXITED;
        else if (frame.type == FRAME_RETIRE)
            vacate(router, call);
    }
}

static void await_events(struct router *router)
{
    struct link *link = router->link;
    struct pollfd *fds = router->fds;
    int64_t silence_us = link_check_silence(link);
    int64_t server_us = server_watch(router->server, &fds[FD_SERVER]);

    fds[FD_INPUT] = (struct pollfd){link->input_fd, POLLIN, 0};
    fds[FD_OUTPUT] = (struct pollfd){link->output.size > 0 ? link->output_fd : -1, POLLOUT, 0};
    fds[FD_RESIDENT] = resident_watch(&router->server->resident);
    fds[FD_SIGNALS] = (struct pollfd){router->signals, POLLIN, 0};
    fds[FD_KEEPERS] = (struct pollfd){link_is_congested(link) ? -1 : router->epoll, POLLIN, 0};
    poll_until(fds, FIXED_FDS + router->blocked,
               router->sweep_end_us ? clock_now_us() + TREE_RETRY_MS * US_PER_MS
                                    : MIN(MIN(silence_us, server_us), router->inquiries_us));
}

static void hear_keepers(struct router *router)
{
    struct epoll_event events[KEEPERS_PER_TURN];
    int count = epoll_wait(router->epoll, events, KEEPERS_PER_TURN, 0);

    for (int i = 0; i < count; i++) {
        struct slot *slot = events[i].data.ptr;

        if (link_receive(&slot->link))
            router_pass_to_worker(router, slot);
    }
}

static void write_to_keepers(struct router *router)
{
    router->blocked = 0;
    for (struct slot *slot = router->slots; slot < router->slots + router->used; slot++) {
        if (slot->call.process && slot->call.process->doomed && !slot->call.cancelled)
            cancel(slot);
        link_flush(&slot->link);
        if (slot->link.output.size > 0)
            router->fds[FIXED_FDS + router->blocked++] = (struct pollfd){slot->link.output_fd, POLLOUT, 0};
    }
}

static void turn(struct router *router)
{
    struct frame frame;

    link_flush(router->link);
    await_events(router);
    server_tend(router->server, &router->fds[FD_SERVER], router->link);
    if (router->fds[FD_RESIDENT].revents)
        resident_answer_door(router->server);
    if (router->fds[FD_KEEPERS].revents)
        hear_keepers(router);
    if (router->fds[FD_SIGNALS].revents) {
        router->link->closed |= signals_take(router->signals);
        router_reap(router);
    }
    if (router->fds[FD_INPUT].revents)
        link_receive(router->link);
    while (!router->link->closed && link_next(router->link, &frame))
        pass_to_keeper(router, &frame);
    router_tend_orphans(router);
    router->inquiries_us = inquiries_tend(&router->inquiries);
    write_to_keepers(router);
}

bool router_run(const struct guest *guest, struct link *link, int signals, struct server *server,
                struct error *err)
{
    AUTO_FREE struct slot *slots = mem_alloc(guest->slots * sizeof(*slots));
    AUTO_FREE pid_t *keepers = mem_alloc(guest->slots * sizeof(*keepers));
    AUTO_FREE struct pollfd *fds = mem_alloc((FIXED_FDS + guest->slots) * sizeof(*fds));
    AUTO_CLOSE int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct router router = {.guest = guest,
                            .link = link,
                            .signals = signals,
                            .server = server,
                            .background = {.link = link},
                            .inquiries = {.background = &router.background, .oom = &guest->oom},
                            .inquiries_us = NEVER,
                            .slots = slots,
                            .newest = slots,
                            .epoll = epoll,
                            .keepers = keepers,
                            .fds = fds};

    for (unsigned i = 0; i < guest->slots; i++)
        slots[i] = (struct slot){.link = {.input_fd = -1, .output_fd = -1}, .far_end = -1};
    if (epoll < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || !start_keeper(&router, 0))
        return error_from_errno(err, "cannot start a process");
    frame_put(&link->output, FRAME_HELLO, 0, SLICE(""));
    while (!link->closed)
        turn(&router);
    return tree_kill(&(struct tree){0}, err);
}
