/* The question and the answer each fit in a pipe, so one is written before the start and the other read
 * after the exit. An agent that the helper leaves running, with the pipe open, then delays nothing. */
#include "runtime/docker/auth_helper.h"

#include "base/buf.h"

#include <sys/wait.h>
#include <unistd.h>

#define NOT_FOUND "credentials not found in native keychain"

enum {
    TIMEOUT_SECONDS = 15,
    MAX_ANSWER_BYTES = 65536,
};

struct auth_helper {
    uv_process_t process;
    struct timer *deadline;
    int output;
    auth_helper_callback *done;
    void *context;
};

static void on_closed(uv_handle_t *handle)
{
    free(handle->data);
}

static void release(struct auth_helper *helper)
{
    close(helper->output);
    timer_free(helper->deadline);
    uv_close((uv_handle_t *)&helper->process, on_closed);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number)
{
    struct auth_helper *helper = process->data;
    AUTO_BUF struct buf answer = {0};
    ssize_t size = read(helper->output, buf_reserve(&answer, MAX_ANSWER_BYTES), MAX_ANSWER_BYTES);
    struct error err = {0};

    buf_commit(&answer, (size_t)MAX(size, 0));
    if (signal_number)
        error_set(&err, ERROR_SYSTEM, "it was killed by signal %d", signal_number);
    else if (status != 0 && strstr(buf_text(&answer), NOT_FOUND))
        buf_clear(&answer);
    else if (status != 0)
        error_set(&err, ERROR_SYSTEM, "it exited with status %d", (int)status);
    release(helper);
    helper->done(helper->context, buf_slice(&answer), err.kind == ERROR_NONE ? NULL : &err);
}

static void on_deadline(void *context)
{
    struct auth_helper *helper = context;
    struct error err;

    error_set(&err, ERROR_SYSTEM, "it gave no answer in %d seconds", TIMEOUT_SECONDS);
    auth_helper_cancel(helper);
    helper->done(helper->context, (struct slice){0}, &err);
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
static int spawn(struct auth_helper *helper, struct loop *loop, const char *program, int input, int output)
{
    char *argv[] = {(char *)program, "get", NULL};
    uv_stdio_container_t stdio[] = {{UV_INHERIT_FD, {.fd = input}}, {UV_INHERIT_FD, {.fd = output}}};
    uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = program,
        .args = argv,
        .flags = UV_PROCESS_DETACHED,
        .stdio_count = ARRAY_SIZE(stdio),
        .stdio = stdio,
    };

    helper->process.data = helper;
    return uv_spawn(loop_uv(loop), &helper->process, &options);
}

struct auth_helper *auth_helper_start(struct loop *loop, const char *program, const char *server,
                                      auth_helper_callback *done, void *context, struct error *err)
{
    int input = open_input(server);
    uv_file output[2];

    if (input < 0 || uv_pipe(output, UV_NONBLOCK_PIPE, 0) < 0) {
        error_from_errno(err, "cannot make a pipe");
        if (input >= 0)
            close(input);
        return NULL;
    }

    struct auth_helper *helper = mem_alloc(sizeof(*helper));

    *helper = (struct auth_helper){.output = output[0], .done = done, .context = context};

    int status = spawn(helper, loop, program, input, output[1]);

    close(input);
    close(output[1]);
    if (status < 0) {
        error_set(err, ERROR_SYSTEM, "%s", status == UV_ENOENT ? "it is not on PATH" : uv_strerror(status));
        release(helper);
        return NULL;
    }
    helper->deadline = timer_new(loop, on_deadline, helper);
    timer_start(helper->deadline, TIMEOUT_SECONDS * UINT64_C(1000));
    return helper;
}

void auth_helper_cancel(struct auth_helper *helper)
{
    if (!helper)
        return;

    /* libuv does not reap the process of a closed handle. After KILL, the wait is momentary. */
    if (kill(-helper->process.pid, SIGKILL) == 0)
        waitpid(helper->process.pid, NULL, 0);
    release(helper);
}
