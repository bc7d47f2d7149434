/* The question and the answer each fit in a pipe, so one is written before the start and the other read
 * after the exit. An agent that the program leaves running, with the pipe open, then delays nothing. */
#include "runtime/program.h"

#include "base/buf.h"

#include <sys/wait.h>
#include <unistd.h>

enum {
    TIMEOUT_SECONDS = 15,
    MAX_ANSWER_BYTES = 65536,
};

struct program {
    uv_process_t process;
    struct timer *deadline;
    int output;
    program_callback *done;
    void *context;
};

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void release(struct program *program)
{
    close(program->output);
    timer_free(program->deadline);
    uv_close((uv_handle_t *)&program->process, on_closed);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number)
{
    struct program *program = process->data;
    AUTO_BUF struct buf answer = {0};
    ssize_t size = read(program->output, buf_reserve(&answer, MAX_ANSWER_BYTES), MAX_ANSWER_BYTES);
    struct error err = {0};

    buf_commit(&answer, (size_t)MAX(size, 0));
    if (signal_number)
        error_set(&err, ERROR_SYSTEM, "it was killed by signal %d", signal_number);
    else if (status != 0)
        error_set(&err, ERROR_SYSTEM, "it exited with status %d", (int)status);
    release(program);
    program->done(program->context, buf_slice(&answer), err.kind == ERROR_NONE ? NULL : &err);
}

static void on_deadline(void *context)
{
    struct program *program = context;
    struct error err;

    error_set(&err, ERROR_SYSTEM, "it gave no answer in %d seconds", TIMEOUT_SECONDS);
    program_cancel(program);
    program->done(program->context, (struct slice){0}, &err);
}

/* Returns the reading end of a pipe that holds `text` and no more, or -1. */
static int open_input(const char *text)
{
    uv_file ends[2];

    if (uv_pipe(ends, 0, UV_NONBLOCK_PIPE) < 0)
        return -1;

    bool is_written = write(ends[1], text, strlen(text)) >= 0;

    close(ends[1]);
    if (is_written)
        return ends[0];
    close(ends[0]);
    return -1;
}

/* In a session of its own, so that it cannot prompt on a terminal and its children can be killed too. */
static int spawn(struct program *program, struct loop *loop, const struct program_request *request, int input,
                 int output)
{
    uv_stdio_container_t stdio[] = {{UV_INHERIT_FD, {.fd = input}}, {UV_INHERIT_FD, {.fd = output}}};
    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = request->argv[0],
        .args = request->argv,
        .env = request->env,
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = ARRAY_SIZE(stdio),
        .stdio = stdio,
    };

    program->process.data = program;
    return uv_spawn(loop_uv(loop), &program->process, &options);
}

struct program *program_start(struct loop *loop, const struct program_request *request,
                              program_callback *done, void *context, struct error *err)
{
    int input = open_input(request->input);
    uv_file output[2];

    if (input < 0 || uv_pipe(output, UV_NONBLOCK_PIPE, 0) < 0) {
        error_from_errno(err, "cannot make a pipe");
        if (input >= 0)
            close(input);
        return NULL;
    }

    struct program *program = mem_alloc(sizeof(*program));

    *program = (struct program){.output = output[0], .done = done, .context = context};

    int status = spawn(program, loop, request, input, output[1]);

    close(input);
    close(output[1]);
    if (status < 0) {
        error_set(err, ERROR_SYSTEM, "%s", status == UV_ENOENT ? "it is not on PATH" : uv_strerror(status));
        release(program);
        return NULL;
    }
    program->deadline = timer_new(loop, on_deadline, program);
    timer_start(program->deadline, TIMEOUT_SECONDS * UINT64_C(1000));
    return program;
}

void program_cancel(struct program *program)
{
    if (!program)
        return;

    /* libuv does not reap the process of a closed handle. After KILL, the wait is momentary. */
    if (kill(-program->process.pid, SIGKILL) == 0)
        waitpid(program->process.pid, NULL, 0);
    release(program);
}
