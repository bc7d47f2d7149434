#include "guest/router_private.h"

#include "base/clock.h"
#include "guest/fs.h"
#include "guest/request.h"
#include "guest/spawn.h"
#include "guest/tree.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Whether the keeper had read nothing of its call, so that another can take over the link as it is. */
static bool is_untouched(const struct slot *slot)
{
    int unread = 0;

    ioctl(slot->far_end, FIONREAD, &unread);
    return slot->link.written - (uint64_t)unread <= slot->call.offset;
}

static void start_sweep(struct router *router)
{
    router->sweep_end_us = clock_now_us() + TREE_PATIENCE_MS * US_PER_MS;
}

static void bury_keeper(struct router *router, unsigned index)
{
    struct slot *slot = &router->slots[index];

    router->keepers[index] = 0;
    router->server->zygotes[index] = 0;
    while (link_receive(&slot->link))
        router_pass_to_worker(router, slot);
    if (slot->call.state != CALL_NONE && is_untouched(slot)) {
        router_find_keeper(router, index);
        return;
    }
    slot_disconnect(router, slot);
    slot->call.orphaned = true;
    start_sweep(router);
}

/* A keeper that was stopped is killed, for whatever stopped it can do so again. */
void router_reap(struct router *router)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0) {
        if (pid == router->server->pid && !WIFSTOPPED(status))
            router->server->pid = 0;
        if (resident_reap(&router->server->resident, pid, status))
            start_sweep(router);
        inquiries_reap(&router->inquiries, pid, status);
        for (unsigned i = 0; i < router->used; i++) {
            if (router->keepers[i] != pid)
                continue;
            if (WIFSTOPPED(status))
                kill(pid, SIGKILL);
            else
                bury_keeper(router, i);
        }
    }
}

/* A zygote that has no keeper is a stray too. It comes first, for when it dies its children become ours. */
static bool kill_strays(const struct router *router)
{
    const struct server *server = router->server;
    size_t used = router->used;
    AUTO_BUF struct buf pids = {0};

    buf_append(&pids, BYTES_OF(server->resident.record->zygote));
    buf_append(&pids, (struct slice){(const char *)server->zygotes, used * sizeof(pid_t)});
    buf_append(&pids, (struct slice){(const char *)router->keepers, used * sizeof(pid_t)});
    buf_append(&pids, BYTES_OF(server->pid));
    buf_append(&pids, BYTES_OF(server->resident.steward));
    inquiries_list_children(&router->inquiries, &pids);

    const pid_t *spared = (const pid_t *)(void *)pids.data;
    bool found =
        server->pid > 0 && server->state == SERVER_SETTLED && tree_kill_strays(server->pid, spared, 1 + used);

    return tree_kill_strays(getpid(), spared, pids.size / sizeof(pid_t)) || found;
}

static void sweep(struct router *router)
{
    if (!kill_strays(router)) {
        router->sweep_end_us = 0;
    } else if (clock_now_us() >= router->sweep_end_us) {
        router->sweep_end_us = 0;
        router->has_survivors = true;
    }
}

static void report_orphan(struct router *router, const struct call *call)
{
    struct frame_exit result = {.flags = call->cancelled ? EXIT_CANCELLED : 0};
    struct error err;

    if (call->fork_error) {
        result.flags |= EXIT_NOT_STARTED;
        errno = call->fork_error;
        spawn_explain_errno(&err);
        link_put_fault(router->link, call->id, &err);
    } else {
        result.flags |= EXIT_UNKNOWN;
        result.signal = SIGKILL;
        result.code = 128 + SIGKILL;
        if (oom_kills(&router->guest->oom) > call->earlier_oom_kills)
            result.flags |= EXIT_OOM;
    }
    if (call->process)
        call->process->exit = result;
    else
        link_put_exit(router->link, call->id, &result);
}

/* Does what the keeper would have: takes the rest of the request, and ends the call once nothing of it runs.
 */
static void tend_orphan(struct router *router, unsigned index)
{
    struct call *call = &router->slots[index].call;

    if (call->state == CALL_ARRIVING)
        link_put_credit(router->link, call->id, &call->owed);
    if (call->state == CALL_NONE || call->state == CALL_ARRIVING || router->sweep_end_us)
        return;
    if (call->state == CALL_SENT)
        report_orphan(router, call);

    AUTO_FREE char *path = request_path(router->guest->work, index);

    fs_remove(path);
    router_release(router, call);
}

void router_tend_orphans(struct router *router)
{
    if (router->sweep_end_us)
        sweep(router);
    for (unsigned i = 0; i < router->used; i++)
        if (router->slots[i].call.orphaned)
            tend_orphan(router, i);
}
