/* `read_file` */
#include "base/json.h"
#include "guest/files/task.h"
#include "guest/fs.h"
#include "guest/lines.h"

#include <fcntl.h>
#include <unistd.h>

struct survey {
    uint64_t lines;
    uint64_t start; /* the byte at which the wanted line is, or the end */
};

/* Goes through the whole file. `skip` is the number of lines before the wanted one. */
static bool take_survey(int fd, uint64_t size, uint64_t skip, struct survey *survey)
{
    char bytes[TASK_PIECE_BYTES];
    bool is_line_open = false;
    ssize_t count = 0;

    *survey = (struct survey){.start = skip > 0 ? size : 0};
    for (uint64_t at = 0; at < size && (count = read(fd, bytes, MIN(sizeof(bytes), size - at))) > 0;
         at += (uint64_t)count) {
        struct slice piece = {bytes, (size_t)count};
        uint64_t ends = lines_count_ends(piece);

        if (survey->lines < skip && survey->lines + ends >= skip)
            survey->start = at + lines_head(piece, skip - survey->lines).size;
        survey->lines += ends;
        is_line_open = bytes[count - 1] != '\n';
    }
    survey->lines += is_line_open;
    return count >= 0;
}

/* Reads a byte more than can be sent, to show whether the file goes on. */
static bool read_page(struct task *task, int fd, uint64_t start, uint64_t size)
{
    const struct file_options *options = &task->order.options;
    size_t wanted = MIN(size - MIN(start, size), options->max_bytes + 1);
    ssize_t count = pread(fd, buf_reserve(&task->content, wanted), wanted, (off_t)start);

    if (count < 0)
        return false;
    buf_commit(&task->content, (size_t)count);
    return true;
}

static struct slice fit(struct slice page, const struct file_options *options)
{
    page = lines_head(page, options->limit);
    if (page.size <= options->max_bytes)
        return page;

    struct slice whole = lines_complete(slice_head(page, options->max_bytes));

    return whole.size > 0 ? whole : line_cut(page, options->max_bytes);
}

bool task_read(struct task *task, struct error *err)
{
    const struct file_options *options = &task->order.options;
    uint64_t skip = MAX(options->offset, 1) - 1;
    struct survey survey = {.start = options->byte_offset};
    struct buf *out = &task->result;
    AUTO_PLACE(place);

    if (!workspace_find(&task->workspace, task_text(task, FILE_PATH), WORKSPACE_MUST_EXIST, &place, err))
        return false;

    AUTO_CLOSE int fd = place_open(&place, O_RDONLY, err);
    uint64_t size = (uint64_t)place.status.st_size;

    if (fd < 0 || !task_may_handle(task, size))
        return false;
    if ((!options->by_bytes && !take_survey(fd, size, skip, &survey)) ||
        !read_page(task, fd, survey.start, size))
        return place_fail(&place, "read", err);

    struct slice page = fit(buf_slice(&task->content), options);
    bool goes_on = page.size < task->content.size;

    json_put_text(out, "path", buf_text(&place.path));
    json_put_number(out, "size", (int64_t)size);
    if (!options->by_bytes)
        json_put_number(out, "total_lines", (int64_t)survey.lines);
    json_put_raw(out, "truncated", goes_on ? SLICE("true") : SLICE("false"));
    if (goes_on)
        json_put_number(out, "next_byte_offset", (int64_t)(survey.start + page.size));
    if (goes_on && !options->by_bytes && page.data[page.size - 1] == '\n')
        json_put_number(out, "next_offset", (int64_t)(skip + lines_count_ends(page) + 1));
    buf_truncate(&task->content, page.size);
    return true;
}
