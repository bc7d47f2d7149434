/* `write_file` */
#include "base/json.h"
#include "guest/files/change.h"
#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* In place, so that a file sent in many parts is not copied for each. */
static bool append(struct change *change, const struct file_order *order)
{
    if (fcntl(change->old, F_SETFL, O_APPEND) == 0 && fs_write_all(change->old, order->texts[FILE_CONTENT]) &&
        (!order->options.force_mode || fchmod(change->old, order->options.mode) == 0))
        return true;

    int reason = errno;

    if (ftruncate(change->old, change->place.status.st_size) == 0)
        errno = reason;
    return false;
}

static bool replace(struct change *change, const struct file_order *order)
{
    bool keeps_mode = change->old >= 0 && !order->options.force_mode;

    return change_open_draft(change, keeps_mode ? change->place.status.st_mode : order->options.mode) &&
           change_write(change, order->texts[FILE_CONTENT]) && change_commit(change);
}

bool task_write(struct task *task, struct error *err)
{
    const struct file_order *order = &task->order;
    size_t size = order->texts[FILE_CONTENT].size;
    AUTO_CHANGE(change);

    if (!change_begin(&change, task, WORKSPACE_MAKE_PARENTS, err))
        return false;

    bool appends = order->options.append && change.old >= 0;

    if (!(appends ? append(&change, order) : replace(&change, order)))
        return place_fail(&change.place, "write", err);
    json_put_text(&task->result, "path", buf_text(&change.place.path));
    json_put_number(&task->result, "size", (int64_t)size + (appends ? change.place.status.st_size : 0));
    json_put_raw(&task->result, "created", change.old < 0 ? SLICE("true") : SLICE("false"));
    return true;
}
