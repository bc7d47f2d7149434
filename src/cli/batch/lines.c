#include "cli/batch/lines.h"

#include <errno.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 * 1024,
    TRIMMINGS_BYTES = 4, /* a BOM and a CR, which do not count towards the limit */
};

void lines_free(struct lines *lines)
{
    buf_free(&lines->held);
}

static struct slice trim(struct slice text)
{
    text = slice_without_bom(text);
    while (text.size > 0 && slice_has(SLICE(" \t\r"), text.data[text.size - 1]))
        text.size--;
    return text;
}

static void drop(struct lines *lines, size_t count)
{
    if (count == 0)
        return;
    buf_consume(&lines->held, count);
    lines->offset += (off_t)count;
    lines->given = lines->scanned = 0;
}

/* Returns whether a newline is held. `scanned` is then its position. */
static bool scan(struct lines *lines)
{
    struct slice rest = slice_after(buf_slice(&lines->held), lines->scanned);
    const char *newline = memchr(rest.data, '\n', rest.size);

    lines->scanned += newline ? (size_t)(newline - rest.data) : rest.size;
    return newline;
}

bool lines_take(struct lines *lines, struct line *line)
{
    drop(lines, lines->given);
    if (lines->skipping) {
        lines->skipping = !scan(lines);
        drop(lines, lines->scanned + !lines->skipping);
    }

    bool finished = scan(lines);
    bool overflows = lines->scanned > lines->limit + TRIMMINGS_BYTES;

    if (!finished && !overflows && !(lines->ended && lines->scanned > 0))
        return false;

    struct slice raw = slice_head(buf_slice(&lines->held), lines->scanned);
    struct slice text = overflows ? slice_without_bom(raw) : trim(raw);

    *line = (struct line){
        .text = text,
        .number = ++lines->count,
        .offset = lines->offset,
        .too_long = text.size > lines->limit,
        .unfinished = !finished,
    };
    lines->given = lines->scanned + finished;
    lines->skipping = !finished;
    return true;
}

bool lines_fill(struct lines *lines, struct error *err)
{
    ssize_t count = read(lines->fd, buf_reserve(&lines->held, READ_BYTES), READ_BYTES);

    if (count < 0)
        return errno == EINTR || errno == EAGAIN || error_from_errno(err, "cannot read %s", lines->name);
    buf_commit(&lines->held, (size_t)count);
    lines->ended = count == 0;
    return true;
}

bool lines_read(struct lines *lines, struct line *line, struct error *err)
{
    for (;;) {
        while (lines_take(lines, line))
            if (line->text.size > 0)
                return true;
        *line = (struct line){.offset = lines->offset};
        if (lines->ended)
            return true;
        if (!lines_fill(lines, err))
            return false;
    }
}

bool lines_rewind(struct lines *lines, struct error *err)
{
    if (lseek(lines->fd, -(lines->offset + (off_t)lines->held.size), SEEK_CUR) < 0)
        return error_from_errno(err, "cannot read %s again", lines->name);
    lines_free(lines);
    *lines = (struct lines){.fd = lines->fd, .name = lines->name, .limit = lines->limit};
    return true;
}
