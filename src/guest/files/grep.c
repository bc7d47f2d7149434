/* `grep` */
#include "base/json.h"
#include "guest/files/findings.h"
#include "guest/fs.h"
#include "guest/lines.h"
#include "guest/pattern.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    SNIFF_BYTES = 8000,               /* a NUL among a file's first makes it binary, as for git */
    MAX_LINE_BYTES = 4 * 1024 * 1024, /* a longer line is searched in parts */
    SHOWN_LINE_BYTES = 2000,
};

struct grep {
    const struct file_options *options;
    struct findings *findings;
    struct pattern *pattern;
    struct buf window; /* of the file: lines kept for context, and then what is yet to be searched */
};

/* How far the search of one file has got. */
struct progress {
    const struct glob_match *match; /* NULL if the task's path is the file */
    uint64_t ends;                  /* the line ends that have been passed */
    uint64_t shown, matched;        /* the last line of each kind */
    uint64_t matches;
    uint64_t owed; /* lines of context after the last match */
};

static void open_entry(struct grep *grep, const struct progress *file)
{
    struct buf *out = &grep->findings->task->result;

    json_comma(out);
    buf_append_byte(out, '{');
    json_put_text(out, "path", findings_path(grep->findings, file->match));
}

static void show_line(struct grep *grep, struct progress *file, uint64_t number, struct slice line,
                      bool is_context)
{
    struct buf *out = &grep->findings->task->result;
    struct slice text = line_without_end(line);

    if (is_context && (number <= file->shown || !findings_have_room(grep->findings)))
        return;
    file->shown = number;
    open_entry(grep, file);
    json_put_number(out, "line", (int64_t)number);
    json_key(out, "text");
    json_quote(out, line_cut(text, SHOWN_LINE_BYTES));
    if (text.size > SHOWN_LINE_BYTES)
        json_put_raw(out, "cut", SLICE("true"));
    if (is_context)
        json_put_raw(out, "context", SLICE("true"));
    buf_append_byte(out, '}');
}

static void show_context(struct grep *grep, struct progress *file, uint64_t number, struct slice text)
{
    for (struct slice line; (line = lines_first(text)).size > 0; text = slice_after(text, line.size))
        show_line(grep, file, number++, line, true);
}

/* Passes lines that do not match. */
static void pass(struct grep *grep, struct progress *file, struct slice text)
{
    struct slice context = lines_head(text, file->owed);

    show_context(grep, file, file->ends + 1, context);
    file->owed -= lines_count_ends(context);
    file->ends += lines_count_ends(text);
}

static void take_match(struct grep *grep, struct progress *file, struct slice line)
{
    uint64_t number = file->ends + 1;
    bool is_new = number > file->matched;

    file->matched = number;
    file->matches += is_new;
    file->ends += line.data[line.size - 1] == '\n';
    if (!is_new || grep->options->output_mode != GREP_CONTENT || !findings_admit(grep->findings))
        return;

    struct slice earlier = {grep->window.data, (size_t)(line.data - grep->window.data)};
    struct slice context = lines_tail(earlier, MIN(grep->options->before, number - 1 - file->shown));

    show_context(grep, file, number - lines_count_ends(context), context);
    show_line(grep, file, number, line, false);
    file->owed = grep->options->after;
}

static bool is_settled(const struct grep *grep, const struct progress *file)
{
    return grep->findings->truncated || (grep->options->output_mode == GREP_FILES && file->matches > 0);
}

/* Most files are one piece with no match, and their lines are never counted. */
static bool search_piece(struct grep *grep, struct progress *file, struct slice text, bool is_last,
                         struct error *err)
{
    struct slice line;

    while (!is_settled(grep, file)) {
        if (!pattern_find_line(grep->pattern, text, &line, err))
            return error_wrap(err, "in `%.1000s`", findings_path(grep->findings, file->match));
        if (line.size == 0) {
            if (!is_last || file->owed > 0)
                pass(grep, file, text);
            break;
        }

        size_t gap = (size_t)(line.data - text.data);

        pass(grep, file, slice_head(text, gap));
        take_match(grep, file, line);
        text = slice_after(text, gap + line.size);
    }
    return true;
}

/* Reads until the window has a whole line from `start` on, and gives the lines. A file that cannot be read
 * further ends there. */
static struct slice read_piece(struct buf *window, size_t start, int fd, uint64_t *left)
{
    for (;;) {
        size_t wanted = MIN(*left, TASK_PIECE_BYTES);
        char *room = buf_reserve(window, wanted);
        ssize_t count = read(fd, room, wanted);

        *left = count > 0 ? *left - (uint64_t)count : 0;
        buf_commit(window, (size_t)MAX(count, 0));

        struct slice piece = slice_after(buf_slice(window), start);

        if (*left == 0)
            return piece;
        if (slice_has((struct slice){room, (size_t)count}, '\n'))
            return lines_complete(piece);
        if (piece.size >= MAX_LINE_BYTES)
            return piece;
    }
}

static bool search_content(struct grep *grep, struct progress *file, int fd, uint64_t size, struct error *err)
{
    struct buf *window = &grep->window;
    size_t start = 0;

    buf_truncate(window, 0);
    for (uint64_t left = size; left > 0 && !is_settled(grep, file);) {
        bool is_first = left == size;
        struct slice piece = read_piece(window, start, fd, &left);

        if (is_first && slice_has(slice_head(buf_slice(window), SNIFF_BYTES), '\0'))
            return true;
        if (!search_piece(grep, file, is_first ? slice_without_bom(piece) : piece, left == 0, err))
            return false;
        if (left == 0)
            break;

        struct slice searched = slice_head(buf_slice(window), start + piece.size);
        size_t kept = lines_tail(searched, grep->options->before).size;

        start = kept < MAX_LINE_BYTES ? kept : 0;
        buf_consume(window, searched.size - start);
    }
    return true;
}

static bool search_file(struct grep *grep, const struct glob_match *match, int fd, off_t size,
                        struct error *err)
{
    struct progress file = {.match = match};
    struct buf *out = &grep->findings->task->result;

    if (!search_content(grep, &file, fd, (uint64_t)size, err))
        return false;
    if (file.matches > 0 && grep->options->output_mode == GREP_FILES)
        findings_add_path(grep->findings, findings_path(grep->findings, match));
    if (file.matches > 0 && grep->options->output_mode == GREP_COUNT && findings_admit(grep->findings)) {
        open_entry(grep, &file);
        json_put_number(out, "count", (int64_t)file.matches);
        buf_append_byte(out, '}');
    }
    return true;
}

/* Links are passed over, as is what cannot be opened. */
static enum glob_verdict visit(void *context, const struct glob_match *match, struct error *err)
{
    struct grep *grep = context;
    struct stat status;
    AUTO_CLOSE int fd = fs_open_entry(match->directory, match->name, O_RDONLY, &status);

    if (fd >= 0 && !search_file(grep, match, fd, status.st_size, err))
        return GLOB_FAILED;
    return grep->findings->truncated ? GLOB_ENOUGH : GLOB_GO_ON;
}

static bool search_place(struct grep *grep, const char *include, struct error *err)
{
    struct place *place = &grep->findings->place;

    if (!S_ISDIR(place->status.st_mode)) {
        AUTO_CLOSE int fd = place_open(place, O_RDONLY, err);

        return fd >= 0 && search_file(grep, NULL, fd, place->status.st_size, err);
    }

    AUTO_FREE char *pattern = mem_format("%s%s", strchr(include, '/') ? "" : "**/", include);

    return findings_walk(grep->findings,
                         (struct glob){.pattern = pattern, .hidden = true, .found = visit, .context = grep},
                         err);
}

static void grep_free(struct grep *grep)
{
    pattern_free(grep->pattern);
    buf_free(&grep->window);
}

bool task_grep(struct task *task, struct error *err)
{
    const struct file_options *options = &task->order.options;
    unsigned flags =
        (options->ignore_case ? PATTERN_IGNORE_CASE : 0) | (options->literal ? PATTERN_LITERAL : 0);
    AUTO_FINDINGS(findings, task);
    CLEANUP(grep_free) struct grep grep = {.options = options, .findings = &findings};

    if (!task_may_linger(task) || !(grep.pattern = pattern_new(task->order.texts[FILE_SOUGHT], flags, err)) ||
        !findings_begin(&findings, task_text(task, FILE_PATH), err) ||
        !search_place(&grep, task_text(task, FILE_INCLUDE), err))
        return false;
    findings_end(&findings);
    return true;
}
