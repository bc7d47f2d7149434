/* Lines of text. A line ends with LF or CRLF, or where the text does. */
#pragma once

#include "base/slice.h"

#include <stdint.h>

/* With its line end. */
static inline struct slice lines_first(struct slice text)
{
    const char *end = text.size > 0 ? memchr(text.data, '\n', text.size) : NULL;

    return end ? slice_head(text, (size_t)(end - text.data) + 1) : text;
}

/* Up to and including the last LF. */
static inline struct slice lines_complete(struct slice text)
{
    while (text.size > 0 && text.data[text.size - 1] != '\n')
        text.size--;
    return text;
}

static inline struct slice line_without_end(struct slice line)
{
    if (line.size > 0 && line.data[line.size - 1] == '\n')
        line.size -= line.size > 1 && line.data[line.size - 2] == '\r' ? 2 : 1;
    return line;
}

uint64_t lines_count_ends(struct slice text);

/* The first or last `count` lines, or all if there are fewer. */
struct slice lines_head(struct slice text, uint64_t count);
struct slice lines_tail(struct slice text, uint64_t count);

/* At most `size` bytes, and if possible whole characters. Empty only if `line` is, or `size` is 0. */
struct slice line_cut(struct slice line, size_t size);
