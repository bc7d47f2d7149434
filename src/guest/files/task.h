/* One call of a file tool, and the tools. */
#pragma once

#include "guest/files/workspace.h"
#include "wire/file_order.h"

struct task {
    struct file_order order;
    struct workspace workspace;
    const char *lock_path; /* a directory that all of the guest's processes can lock */

    /* A keeper hears nothing while it works. A tool that finds that it would be long there changes nothing,
     * sets `wants_process` and returns false, and is run again in a process that can be killed. */
    bool has_process, wants_process;

    struct buf result;  /* a JSON object, which is opened and closed for the tool */
    struct buf content; /* of `read_file` */
};

enum {
    TASK_PIECE_BYTES = 64 * 1024, /* read at once */
    TASK_BRIEF_BYTES = 256 * 1024,
};

static inline const char *task_text(const struct task *task, enum file_text text)
{
    return task->order.texts[text].data;
}

/* Whether the task may go on here to do something long. */
static inline bool task_may_linger(struct task *task)
{
    task->wants_process = !task->has_process;
    return task->has_process;
}

static inline bool task_may_handle(struct task *task, uint64_t bytes)
{
    return bytes <= TASK_BRIEF_BYTES || task_may_linger(task);
}

bool task_read(struct task *task, struct error *err);
bool task_write(struct task *task, struct error *err);
bool task_edit(struct task *task, struct error *err);
bool task_grep(struct task *task, struct error *err);
bool task_glob(struct task *task, struct error *err);
