#include "guest/files/tool.h"

#include "guest/files/task.h"
#include "guest/fs.h"

#include <errno.h>
#include <locale.h>
#include <unistd.h>

static void task_free(struct task *task)
{
    buf_free(&task->result);
    buf_free(&task->content);
}

static struct slice without_last_slashes(struct slice path)
{
    while (path.size > 0 && path.data[path.size - 1] == '/')
        path.size--;
    return path;
}

static bool read_back(const struct request *request, struct buf *out)
{
    return request->input >= 0 && lseek(request->input, 0, SEEK_SET) == 0 && fs_read_all(request->input, out);
}

/* Puts the answer's frames on `link`, unless the task wants a process. */
static void perform(struct task *task, struct link *link, uint32_t call)
{
    static bool (*const tools[])(struct task *, struct error *) = {
        [FILE_READ] = task_read, [FILE_WRITE] = task_write, [FILE_EDIT] = task_edit,
        [FILE_GREP] = task_grep, [FILE_GLOB] = task_glob,
    };
    const uint32_t mode = 0;
    struct error err;

    task->wants_process = false;
    buf_clear(&task->result);
    buf_append_byte(&task->result, '{');
    if (!tools[task->order.options.action](task, &err)) {
        if (!task->wants_process)
            link_put_fault(link, call, &err);
        return;
    }
    buf_append_byte(&task->result, '}');
    if (task->order.options.action == FILE_READ) {
        frame_put_prefixed(&link->output, FRAME_FILE, call, BYTES_OF(mode), SLICE("content"));
        frame_put(&link->output, FRAME_FILE_DATA, call, buf_slice(&task->content));
    }
    frame_put(&link->output, FRAME_BLOCK_BEGIN, call, SLICE(""));
    frame_put(&link->output, FRAME_BLOCK_DATA, call, buf_slice(&task->result));
    frame_put(&link->output, FRAME_BLOCK_END, call, SLICE(""));
}

/* The answer takes the place of the order, in the file that held that. */
static _Noreturn void perform_apart(struct task *task, struct link *link, uint32_t call, int file)
{
    close(link->input_fd);
    close(link->output_fd);
    buf_clear(&link->output);
    setlocale(LC_CTYPE, "C.UTF-8"); /* so that `?` in a glob is a character */
    task->has_process = true;
    perform(task, link, call);
    _exit(ftruncate(file, 0) < 0 || lseek(file, 0, SEEK_SET) < 0 ||
          !fs_write_all(file, buf_slice(&link->output)));
}

bool file_tool_start(const struct guest *guest, struct request *request, struct link *link, uint32_t call,
                     pid_t *pid, struct error *err)
{
    CLEANUP(task_free) struct task task = {.lock_path = guest->work};
    struct command command = {.yields_cpu = guest->is_init, .oom = getpid() == 1 ? &guest->oom : NULL};
    AUTO_BUF struct buf order = {0};

    if (!read_back(request, &order) || !file_order_decode(&task.order, buf_slice(&order)))
        return error_set(err, ERROR_SANDBOX, "cannot read the order for a file tool");
    if (!request_complete(request, 0, &command, err)) /* its own message has the real path */
        return error_set(err, ERROR_TOOL_ERROR, "cannot open the workspace, %s: %s",
                         task_text(&task, FILE_WORKDIR), strerror(errno));

    struct slice known = task.order.texts[FILE_WORKDIR];

    task.workspace = (struct workspace){
        .fd = command.directory,
        .shown = without_last_slashes(slice_starts_with(known, SLICE("/")) ? known : slice_of(request->path)),
        .real = without_last_slashes(slice_of(request->path)),
    };
    perform(&task, link, call);
    if (!task.wants_process) {
        fs_close(&request->input);
        return true;
    }
    if (!spawn_copy(&command, pid, err))
        return false;
    if (*pid == 0)
        perform_apart(&task, link, call, request->input);
    return true;
}

void file_tool_finish(const struct request *request, struct link *link)
{
    read_back(request, &link->output);
}
