#include "guest/keeper_private.h"

#include "guest/collect.h"
#include "guest/files/tool.h"
#include "guest/fs.h"
#include "guest/wipe.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static struct frame_exit describe_exit(struct keeper *keeper)
{
    const struct call *call = &keeper->call;
    int status = call->tree.main ? SIGKILL : call->tree.status;
    struct frame_exit result = {
        .flags = call->cancelled ? EXIT_CANCELLED : 0,
        .code = (uint16_t)(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)),
        .signal = (uint16_t)(WIFSIGNALED(status) ? WTERMSIG(status) : 0),
        .cpu_us = call->started ? meter_stop(&keeper->meter, &call->tree) : 0,
        .peak_memory_bytes = call->tree.peak_memory_bytes,
    };

    if (!call->started)
        result.flags |= EXIT_NOT_STARTED;
    else if (call->tree.main != 0)
        result.flags |= EXIT_UNKNOWN;
    if (call->started && keeper->meter.exceeded)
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
    python_send_answer(&keeper->python, keeper->link, call->id, call->run.max_file_bytes);
    if (call->started && result.code == 0 && (call->run.flags & RUN_FILE_TOOL))
        file_tool_finish(request, keeper->link);
    if (call->started && request->globs.size > 0)
        call->faulted =
            !collect_files(keeper->link, call->id, request, call->run.max_file_bytes, &keeper->fault);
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
    if (!traits_verify(0, &guest->traits, err))
        return false;
    if (!fs_remove(keeper->request.aside_path))
        return error_from_errno(err, "cannot remove the call's directory");
    if (keeper->wiper && !wiper_wipe(keeper->wiper, err))
        return false;
    return access(guest->work, W_OK | X_OK) == 0 || error_from_errno(err, "cannot use %s", guest->work);
}

/* Under a router, the processes of a zygote that is lost are out of a keeper's reach. The router kills them
 * and ends the call, as it does whenever a keeper is gone. */
static void resign(struct keeper *keeper)
{
    capture_finish(&keeper->out);
    capture_finish(&keeper->err);
    link_flush(keeper->link);
    keeper->link->closed = true;
}

static bool kill_call(struct keeper *keeper, struct error *err)
{
    struct zygote *zygote = &keeper->python.zygote;
    struct tree *tree = &keeper->call.tree;
    struct tree own = own_tree(keeper);

    server_interrupt(keeper->server);
    if (!tree->root)
        return tree_kill(tree, err);
    zygote_kill_call(zygote, tree);
    if (zygote->state != ZYGOTE_EMPTY) {
        zygote_drop(zygote);
        own.server = NULL; /* the zygote may live, and have the call beneath it */
        if (getpid() != 1)
            resign(keeper);
    }

    bool ok = tree_kill(&own, err);

    if (!own.server)
        keeper->server->pid = 0;
    return ok;
}

static void answer(struct keeper *keeper)
{
    report(keeper);

    /* With other slots, the caller's next call could start in one of them, and find the disk still full. */
    if (keeper->guest->slots == 1 && !(keeper->call.run.flags & RUN_BUSY))
        link_flush(keeper->link);
}

/* Does for the next call what this one needed done, while none is waiting. Only a wiped sandbox has nothing
 * running that could meddle with it. Whatever fails here fails again for that call, which then says so. */
static void work_ahead(struct keeper *keeper)
{
    struct error ignored;

    link_flush(keeper->link);
    request_prepare(&keeper->request, &ignored);
    capture_prepare(&keeper->out, &ignored);
    capture_prepare(&keeper->err, &ignored);
}

void keeper_finish(struct keeper *keeper)
{
    struct call *call = &keeper->call;
    bool answers_first = python_has_parked(&keeper->python);
    struct error reason;

    if (answers_first)
        answer(keeper);

    bool fit = kill_call(keeper, &reason);

    if (keeper->link->closed)
        return;
    if (!answers_first)
        answer(keeper);
    capture_close(&keeper->out);
    capture_close(&keeper->err);
    python_end(&keeper->python);
    fit = tidy(keeper, &reason) && fit;
    link_put_release(keeper->link, call->id, fit ? NULL : &reason);
    if (fit && keeper->wiper && call->started && !(call->run.flags & RUN_BUSY))
        work_ahead(keeper);
    call->state = CALL_NONE;
}
