#include "guest/python.h"

#include "guest/fs.h"
#include "guest/interpreter.h"

#include <sys/mman.h>
#include <unistd.h>

enum {
    MAX_ATTEMPTS = 10 /* a few may go on each of the child, the zygote and the server that a call spoiled */
};

void python_init(struct python *python, struct server *server, pid_t *zygote_pid)
{
    *python =
        (struct python){.resident_door = server->resident.door_outside, .setup = &server->setup, .order = -1};
    zygote_init(&python->zygote, server->door_outside, zygote_pid);
}

void python_begin(struct python *python, const struct request *request, const struct command *command,
                  uint64_t run_flags)
{
    python->request = request;
    python->command = *command;
    python->attempts = 0;
    python->wants_new_interpreter = run_flags & RUN_NEW_INTERPRETER;

    /* Only a sandbox's one slot answers before it has tidied, and only while no other call waits. */
    python->may_park = getpid() == 1 && !(run_flags & (RUN_BUSY | RUN_PERSIST));
    if (run_flags & RUN_PERSIST) {
        python->own_zygote = python->zygote;
        zygote_init(&python->zygote, python->resident_door, &python->resident_parent);
        python->zygote.is_steward = true;
    }
}

static bool write_order(struct python *python, struct slice prefix, struct slice variables, struct error *err)
{
    AUTO_BUF struct buf order = {0};

    buf_append(&order, prefix);
    buf_append(&order, buf_slice(&python->request->args));
    if (python->request->aside >= 0)
        buf_printf(&order, "%s%c", python->request->aside_path, '\0');
    buf_append_byte(&order, '\0');
    buf_append(&order, variables);
    fs_close(&python->order);
    python->command.extra_fd = python->order = memfd_create("order", MFD_CLOEXEC);
    python->order_size = (off_t)order.size;
    return (python->order >= 0 && pwrite(python->order, order.data, order.size, 0) == python->order_size) ||
           error_from_errno(err, "cannot pass the call to Python");
}

static enum python_progress start_interpreter(struct python *python, struct tree *tree, struct error *err)
{
    python->wants_new_interpreter = true;
    python->command.argv = NULL;
    return write_order(python, interpreter_bundle(), SLICE(""), err) &&
                   interpreter_spawn(&python->command, request_environment(python->setup), &tree->main, err)
               ? PYTHON_SPAWNED
               : PYTHON_FAILED;
}

static enum python_progress take_refusal(struct python *python, struct tree *tree, struct error *err)
{
    zygote_drop(&python->zygote);
    if (!python->zygote.greeting.failure.kind)
        return start_interpreter(python, tree, err);
    *err = python->zygote.greeting.failure;
    return PYTHON_FAILED;
}

static bool may_try(struct python *python, struct error *err)
{
    return python->attempts++ < MAX_ATTEMPTS ||
           error_set(err, ERROR_SANDBOX,
                     "Python's fork server cannot make a process; is `pids_limit` too low?");
}

enum python_progress python_advance(struct python *python, struct tree *tree, struct error *err)
{
    struct zygote *zygote = &python->zygote;

    if (python->wants_new_interpreter)
        return start_interpreter(python, tree, err);
    zygote_listen(zygote, &(struct tree){0});
    if (zygote->state == ZYGOTE_REFUSED)
        return take_refusal(python, tree, err);

    /* A zygote that was sent KILL a moment ago looks well. One that forks again is. */
    if (zygote->state == ZYGOTE_READY && python->child_was_exposed && !zygote->is_steward)
        zygote_dismiss(zygote);
    if (zygote->state != ZYGOTE_FORKING)
        python->child_was_exposed = false;

    if (zygote->state == ZYGOTE_READY) {
        if (!may_try(python, err) || !write_order(python, python->may_park ? SLICE("park\0") : SLICE(""),
                                                  request_own_variables(python->request), err))
            return PYTHON_FAILED;
        tree->root = *zygote->pid;
        if (zygote->is_steward)
            tree_restart_cpu_count(tree);
        if (zygote_hand_over(zygote, &python->command)) {
            tree->main = zygote->child;
            return PYTHON_FORKED;
        }
        tree->root = 0;
    }
    if (zygote->state == ZYGOTE_EMPTY && zygote->is_steward)
        zygote_drop(zygote); /* the interpreter ended just now, as the next knock will hear */
    if (zygote->state == ZYGOTE_EMPTY && !may_try(python, err))
        return PYTHON_FAILED;
    zygote_fork_next(zygote);
    if (zygote->state == ZYGOTE_ABSENT && !(may_try(python, err) && zygote_call(zygote, err)))
        return PYTHON_FAILED;
    return PYTHON_WAITING;
}

bool python_has_begun(const struct python *python)
{
    return python->zygote.is_steward || lseek(python->order, 0, SEEK_CUR) > 0;
}

bool python_has_parked(const struct python *python)
{
    return python->request && python->may_park && python->zygote.only_corpse_is_left;
}

void python_send_answer(struct python *python, struct link *link, uint32_t call, uint64_t max_bytes)
{
    char piece[FRAME_MAX_PAYLOAD];
    uint64_t sent = 0;
    ssize_t count;

    while (python->order >= 0 &&
           (count = pread(python->order, piece, MIN(sizeof(piece), max_bytes + 1 - sent),
                          python->order_size + (off_t)sent)) > 0) {
        if (sent == 0)
            frame_put(&link->output, FRAME_BLOCK_BEGIN, call, SLICE(""));
        frame_put(&link->output, FRAME_BLOCK_DATA, call, (struct slice){piece, (size_t)count});
        link_relieve(link);
        sent += (uint64_t)count;
    }
    if (sent > 0)
        frame_put(&link->output, FRAME_BLOCK_END, call, SLICE(""));
}

void python_end(struct python *python)
{
    struct zygote *zygote = &python->zygote;
    bool used_steward = zygote->is_steward;

    if (used_steward) {
        zygote_drop(zygote);
        *zygote = python->own_zygote;
    }
    if (!python->request || python->wants_new_interpreter || used_steward)
        python->child_was_exposed = zygote->state != ZYGOTE_ABSENT;
    if (!python->request)
        return;
    python->request = NULL;
    fs_close(&python->order);
    fs_close(&python->command.stdio[STDOUT_FILENO]);
    fs_close(&python->command.stdio[STDERR_FILENO]);
    if (zygote->state == ZYGOTE_CALLED)
        zygote_drop(zygote);
    zygote_fork_next(zygote);
}
