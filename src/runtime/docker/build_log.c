#include "runtime/docker/build_log.h"

#include "base/utf8.h"

#include <ctype.h>

enum {
    MAX_LINE_BYTES = 300,
    MAX_TAIL_BYTES = 1500, /* holds any one line, even with every byte escaped */
};

static bool is_from_builder(struct slice text)
{
    return slice_starts_with(text, SLICE("Step ")) || slice_starts_with(text, SLICE(" ---> ")) ||
           slice_starts_with(text, SLICE("Removing intermediate ")) ||
           slice_starts_with(text, SLICE("Successfully built ")) ||
           slice_starts_with(text, SLICE("Successfully tagged "));
}

static void end_line(struct build_log *log)
{
    AUTO_BUF struct buf line = {0};

    utf8_append_printable(&line, buf_slice(&log->line));
    buf_clear(&log->line);
    if (line.size == 0 || is_from_builder(buf_slice(&line)))
        return;
    if (log->observer)
        log->observer(buf_text(&line));
    buf_printf(&log->tail, "\n%s", buf_text(&line));
    while (log->tail.size > MAX_TAIL_BYTES)
        buf_consume(&log->tail, 1 + strcspn(buf_text(&log->tail) + 1, "\n"));
}

/* The builder colours standard error with escape sequences, each of which ends at a letter. */
void build_log_add(struct build_log *log, struct slice text)
{
    if (is_from_builder(text))
        end_line(log);
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];

        if (byte == '\033' || log->is_in_escape)
            log->is_in_escape = !isalpha((unsigned char)byte);
        else if (byte == '\n' || byte == '\r')
            end_line(log);
        else if (log->line.size < MAX_LINE_BYTES)
            buf_append_byte(&log->line, byte);
    }
}

const char *build_log_tail(struct build_log *log)
{
    end_line(log);
    return buf_text(&log->tail);
}

void build_log_free(struct build_log *log)
{
    buf_free(&log->line);
    buf_free(&log->tail);
    log->is_in_escape = false;
}
