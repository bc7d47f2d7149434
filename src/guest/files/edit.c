/* `edit_file` */
#include "base/json.h"
#include "guest/files/change.h"
#include "guest/lines.h"

#include <unistd.h>

struct wording {
    struct slice old, new;
};

/* Finds a text, again and again, in a file that it holds only a window of. */
struct scan {
    int fd;
    uint64_t at, size;
    struct buf window;
    bool failed;
};

static void scan_free(struct scan *scan)
{
    buf_free(&scan->window);
}

#define AUTO_SCAN(variable, change)                                                                          \
    CLEANUP(scan_free)                                                                                       \
    struct scan variable = {.fd = (change)->old, .size = (uint64_t)(change)->place.status.st_size}

/* Returns false at the end. Otherwise `clear` bytes of the window have no match, and one follows them if
 * `found`. The caller consumes as much as it is done with. */
static bool scan_next(struct scan *scan, struct slice sought, size_t *clear, bool *found)
{
    if (scan->window.size < sought.size && scan->at < scan->size) {
        size_t wanted = MIN(MAX(TASK_PIECE_BYTES, 2 * sought.size), scan->size - scan->at);
        ssize_t count = pread(scan->fd, buf_reserve(&scan->window, wanted), wanted, (off_t)scan->at);

        scan->failed = count < 0;
        if (scan->failed)
            return false;
        buf_commit(&scan->window, (size_t)count);
        scan->at = count > 0 ? scan->at + (uint64_t)count : scan->size;
    }

    struct slice window = buf_slice(&scan->window);
    const char *match = memmem(window.data, window.size, sought.data, sought.size);
    size_t undecided = scan->at < scan->size ? MIN(window.size, sought.size - 1) : 0;

    *found = match;
    *clear = match ? (size_t)(match - window.data) : window.size - undecided;
    return window.size > 0;
}

/* Counts up to two, those that overlap too. Returns -1 on failure. */
static int count_matches(const struct change *change, struct slice sought)
{
    AUTO_SCAN(scan, change);
    int count = 0;
    size_t clear;
    bool found;

    for (; count < 2 && scan_next(&scan, sought, &clear, &found); count += found)
        buf_consume(&scan.window, clear + found);
    return scan.failed ? -1 : count;
}

static bool rewrite(struct change *change, struct wording wording, int64_t *count)
{
    AUTO_SCAN(scan, change);
    AUTO_BUF struct buf out = {0};
    size_t clear;
    bool found;

    if (!change_open_draft(change, change->place.status.st_mode))
        return false;
    for (*count = 0; scan_next(&scan, wording.old, &clear, &found); *count += found) {
        buf_append(&out, slice_head(buf_slice(&scan.window), clear));
        buf_append(&out, found ? wording.new : SLICE(""));
        buf_consume(&scan.window, clear + (found ? wording.old.size : 0));
        if (out.size >= TASK_PIECE_BYTES) {
            if (!change_write(change, buf_slice(&out)))
                return false;
            buf_clear(&out);
        }
    }
    return !scan.failed && change_write(change, buf_slice(&out)) && change_commit(change);
}

static struct slice with_crlf(struct buf *out, struct slice text)
{
    for (struct slice line; (line = lines_first(text)).size > 0; text = slice_after(text, line.size)) {
        struct slice bare = line_without_end(line);

        buf_append(out, bare);
        buf_append(out, bare.size < line.size ? SLICE("\r\n") : SLICE(""));
    }
    return buf_slice(out);
}

static bool starts_with_crlf_line(int fd)
{
    char start[4096];
    ssize_t count = pread(fd, start, sizeof(start), 0);
    struct slice line = lines_first((struct slice){start, (size_t)MAX(count, 0)});

    return line.size - line_without_end(line).size == 2;
}

static bool check_count(struct change *change, int count, bool replace_all, struct error *err)
{
    if (count < 0)
        return place_fail(&change->place, "read", err);
    if (count == 0)
        return error_set(err, ERROR_TOOL_ERROR,
                         "`old_string` is not in `%.1000s`; it must match exactly, white space included",
                         buf_text(&change->place.path));
    if (count > 1 && !replace_all)
        return error_set(err, ERROR_TOOL_ERROR,
                         "`old_string` is in `%.1000s` more than once; add the text around it, or set "
                         "`replace_all`",
                         buf_text(&change->place.path));
    return true;
}

bool task_edit(struct task *task, struct error *err)
{
    struct wording given = {task->order.texts[FILE_SOUGHT], task->order.texts[FILE_CONTENT]};
    bool replace_all = task->order.options.replace_all;
    AUTO_BUF struct buf old_crlf = {0};
    AUTO_BUF struct buf new_crlf = {0};
    int64_t replacements;
    AUTO_CHANGE(change);

    if (!change_begin(&change, task, WORKSPACE_MUST_EXIST, err) ||
        !task_may_handle(task, (uint64_t)change.place.status.st_size))
        return false;

    uint64_t most_matches = replace_all ? (uint64_t)change.place.status.st_size / given.old.size : 1;

    if (!task_may_handle(task, most_matches * given.new.size))
        return false;

    /* A caller who spells out a CR in the old text is taken at their word. */
    struct wording crlf = {with_crlf(&old_crlf, given.old), with_crlf(&new_crlf, given.new)};
    bool prefers_crlf = !slice_has(given.old, '\r') && starts_with_crlf_line(change.old);
    struct wording wording = prefers_crlf ? crlf : given;
    int count = count_matches(&change, wording.old);

    if (count == 0 && crlf.old.size != given.old.size) {
        wording = prefers_crlf ? given : crlf;
        count = count_matches(&change, wording.old);
    }
    if (!check_count(&change, count, replace_all, err))
        return false;
    if (!rewrite(&change, wording, &replacements))
        return place_fail(&change.place, "write", err);
    json_put_text(&task->result, "path", buf_text(&change.place.path));
    json_put_number(&task->result, "replacements", replacements);
    return true;
}
