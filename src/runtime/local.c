/* The `local` runtime: each guest is a child process of the worker, run from memory. */
#include "guest/binary.h"
#include "runtime/runtime.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MFD_EXEC
#define MFD_EXEC 0x10U
#endif

enum {
    READ_BYTES = 256 * 1024,
    COMPLAINT_BYTES = 1024,
    EXIT_PATIENCE_MS = 15000, /* for the guest to kill its calls and remove its directory */
};

struct local_runtime {
    struct runtime base;
    struct loop *loop;
    int program; /* a memfd */
    char scratch[READ_BYTES];
};

struct local_container {
    struct container base;
    struct local_runtime *runtime;
    const struct container_events *events;
    void *context;

    uv_process_t process;
    uv_pipe_t input, output, errors; /* as the guest sees them */
    unsigned open_handles;
    struct timer *kill_timer;
    struct deferred announce, flush;

    uv_write_t write;
    struct buf queued, writing;
    int spawn_error;
    bool running, failed, destroyed;
};

static void on_handle_closed(uv_handle_t *handle)
{
    struct local_container *container = handle->data;

    if (--container->open_handles > 0)
        return;
    container->events->destroyed(container->context);
    buf_free(&container->queued);
    buf_free(&container->writing);
    free(container);
}

static void close_process(struct local_container *container)
{
    timer_free(container->kill_timer);
    uv_close((uv_handle_t *)&container->process, on_handle_closed);
}

static void fail(struct local_container *container, const struct error *err)
{
    if (container->failed || container->destroyed)
        return;
    container->failed = true;
    container->events->failed(container->context, err);
}

/* Takes the guest's last words. It is dead, so they are all in the pipe. */
static struct slice read_complaint(struct local_container *container, char *room)
{
    uv_os_fd_t fd;
    ssize_t size = uv_fileno((uv_handle_t *)&container->errors, &fd) ? 0 : read(fd, room, COMPLAINT_BYTES);

    while (size > 0 && room[size - 1] == '\n')
        size--;
    return (struct slice){room, (size_t)MAX(size, 0)};
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number)
{
    struct local_container *container = process->data;
    char room[COMPLAINT_BYTES];
    struct error err;

    container->running = false;
    if (container->destroyed) {
        close_process(container);
        return;
    }

    struct slice complaint = read_complaint(container, room);

    if (complaint.size > 0)
        error_set(&err, ERROR_SANDBOX, "the local guest failed: %.*s", SLICE_ARG(complaint));
    else if (signal_number)
        error_set(&err, ERROR_SANDBOX, "the local guest was killed by signal %d", signal_number);
    else
        error_set(&err, ERROR_SANDBOX, "the local guest exited with status %d", (int)status);
    fail(container, &err);
}

static void lend_scratch(uv_handle_t *handle, size_t wanted UNUSED, uv_buf_t *room)
{
    struct local_container *container = handle->data;

    *room = uv_buf_init(container->runtime->scratch, READ_BYTES);
}

/* Here and in writing, an error means that the guest is exiting, which on_process_exit() reports. */
static void on_output(uv_stream_t *stream, ssize_t size, const uv_buf_t *room)
{
    struct local_container *container = stream->data;

    if (size < 0)
        uv_read_stop(stream);
    else if (size > 0 && !container->failed)
        container->events->data(container->context, (struct slice){room->base, (size_t)size});
}

static void flush(void *context);

static void on_written(uv_write_t *request, int status)
{
    struct local_container *container = request->handle->data;

    buf_clear(&container->writing);
    if (status == 0 && !container->destroyed)
        flush(container);
}

static void flush(void *context)
{
    struct local_container *container = context;
    uv_stream_t *stream = (uv_stream_t *)&container->input;

    if (container->writing.size > 0 || container->queued.size == 0)
        return;

    uv_buf_t bytes = {.base = container->queued.data, .len = container->queued.size};
    int count = uv_try_write(stream, &bytes, 1);

    buf_consume(&container->queued, (size_t)MAX(count, 0));
    if (container->queued.size == 0)
        return;

    struct buf rest = container->queued;

    container->queued = container->writing;
    container->writing = rest;
    bytes = (uv_buf_t){.base = rest.data, .len = rest.size};
    if (uv_write(&container->write, stream, &bytes, 1, on_written) < 0)
        buf_clear(&container->writing);
}

static void announce(void *context)
{
    struct local_container *container = context;
    struct error err;

    if (container->spawn_error) {
        error_set(&err, ERROR_SANDBOX, "cannot start the local guest: %s",
                  uv_strerror(container->spawn_error));
        fail(container, &err);
    } else if (!container->failed) {
        container->events->started(container->context);
    }
}

static void kill_guest(void *context)
{
    struct local_container *container = context;

    uv_process_kill(&container->process, SIGKILL);
}

/* In a session of its own, so that a terminal's Ctrl-C reaches only the worker. */
static int spawn_guest(struct local_container *container, const struct spec *spec)
{
    char *temporary = getenv("TMPDIR");
    AUTO_FREE char *slots = mem_format("%lld", (long long)runtime_guest_slots(spec));
    char *argv[] = {"toolq-guest",
                    "--temporary",
                    "--work",
                    temporary && *temporary ? temporary : "/tmp",
                    "--slots",
                    slots,
                    spec->workdir ? "--workdir" : NULL,
                    "workspace",
                    NULL};
    char *envp[] = {"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8",
                    NULL};
    uv_stdio_container_t stdio[] = {
        {UV_CREATE_PIPE | UV_READABLE_PIPE, {.stream = (uv_stream_t *)&container->input}},
        {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = (uv_stream_t *)&container->output}},
        {UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = (uv_stream_t *)&container->errors}},
        {UV_INHERIT_FD, {.fd = container->runtime->program}},
    };
    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = "/proc/self/fd/3",
        .args = argv,
        .env = envp,
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = ARRAY_SIZE(stdio),
        .stdio = stdio,
    };

    return uv_spawn(loop_uv(container->runtime->loop), &container->process, &options);
}

static struct container *start(struct runtime *base, const struct spec *spec, const char *rule UNUSED,
                               const struct container_events *events, void *context)
{
    struct local_runtime *runtime = CONTAINER_OF(base, struct local_runtime, base);
    struct local_container *container = mem_alloc(sizeof(*container));
    uv_pipe_t *pipes[] = {&container->input, &container->output, &container->errors};

    *container = (struct local_container){
        .base.runtime = base,
        .runtime = runtime,
        .events = events,
        .context = context,
        .open_handles = ARRAY_SIZE(pipes) + 1,
        .kill_timer = timer_new(runtime->loop, kill_guest, container),
        .announce = {.run = announce, .context = container},
        .flush = {.run = flush, .context = container},
    };
    for (size_t i = 0; i < ARRAY_SIZE(pipes); i++) {
        uv_pipe_init(loop_uv(runtime->loop), pipes[i], false);
        pipes[i]->data = container;
    }
    container->spawn_error = spawn_guest(container, spec);
    container->process.data = container;
    container->running = !container->spawn_error;
    if (container->running)
        uv_read_start((uv_stream_t *)&container->output, lend_scratch, on_output);
    loop_defer(runtime->loop, &container->announce);
    return &container->base;
}

static void write_bytes(struct container *base, struct slice bytes)
{
    struct local_container *container = CONTAINER_OF(base, struct local_container, base);

    buf_append(&container->queued, bytes);
    loop_defer(container->runtime->loop, &container->flush);
}

/* The guest does the killing when its input closes, for only it knows what its calls started. */
static void destroy(struct container *base)
{
    struct local_container *container = CONTAINER_OF(base, struct local_container, base);

    container->destroyed = true;
    loop_cancel(container->runtime->loop, &container->announce);
    loop_cancel(container->runtime->loop, &container->flush);
    uv_close((uv_handle_t *)&container->input, on_handle_closed);
    uv_close((uv_handle_t *)&container->output, on_handle_closed);
    uv_close((uv_handle_t *)&container->errors, on_handle_closed);
    if (!container->running) {
        close_process(container);
        return;
    }
    uv_process_kill(&container->process, SIGCONT);
    timer_start(container->kill_timer, EXIT_PATIENCE_MS);
}

static void close_runtime(struct runtime *base)
{
    struct local_runtime *runtime = CONTAINER_OF(base, struct local_runtime, base);

    close(runtime->program);
    free(runtime);
}

static int load_program(struct error *err)
{
    struct slice program = guest_binary();
    int fd = memfd_create("toolq-guest", MFD_CLOEXEC | MFD_EXEC);

    if (fd < 0 && errno == EINVAL) /* before Linux 6.3, any memfd can be run and the flag is unknown */
        fd = memfd_create("toolq-guest", MFD_CLOEXEC);
    if (fd >= 0 && write(fd, program.data, program.size) == (ssize_t)program.size)
        return fd;
    error_from_errno(err, "cannot load the guest for the `local` executor");
    if (fd >= 0)
        close(fd);
    return -1;
}

static unsigned count_cores(void)
{
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
        return CPU_SETSIZE; /* there are more than the set can hold */
    return (unsigned)CPU_COUNT(&allowed);
}

struct runtime *local_runtime_open(struct loop *loop, struct error *err)
{
    static const struct runtime_ops ops = {start, write_bytes, destroy, close_runtime};
    int program = load_program(err);

    if (program < 0)
        return NULL;

    struct local_runtime *runtime = mem_alloc(sizeof(*runtime));

    runtime->base = (struct runtime){.ops = &ops, .state = RUNTIME_UP, .cores = count_cores()};
    runtime->loop = loop;
    runtime->program = program;
    return &runtime->base;
}
