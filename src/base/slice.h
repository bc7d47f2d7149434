/* A borrowed range of bytes. It is not terminated and may hold NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct slice {
    const char *data;
    size_t size;
};

#define SLICE(literal) ((struct slice){"" literal, sizeof(literal) - 1})

/* Arguments for "%.*s". SLICE_BRIEF is for callers' text, which may be of any length. */
#define SLICE_ARG(slice) (int)(slice).size, (slice).data ? (slice).data : ""
#define SLICE_BRIEF(slice) (int)((slice).size < 120 ? (slice).size : 120), (slice).data ? (slice).data : ""

/* NULL gives the empty slice. */
static inline struct slice slice_of(const char *text)
{
    return (struct slice){text, text ? strlen(text) : 0};
}

static inline bool slice_starts_with(struct slice text, struct slice prefix)
{
    return text.size >= prefix.size && (prefix.size == 0 || memcmp(text.data, prefix.data, prefix.size) == 0);
}

static inline bool slice_equal(struct slice a, struct slice b)
{
    return a.size == b.size && slice_starts_with(a, b);
}

static inline bool slice_has(struct slice text, char byte)
{
    return text.size > 0 && memchr(text.data, byte, text.size);
}

/* The first `count` bytes, or all if there are fewer. */
static inline struct slice slice_head(struct slice text, size_t count)
{
    return (struct slice){text.data, count < text.size ? count : text.size};
}

/* What follows the first `count` bytes. */
static inline struct slice slice_after(struct slice text, size_t count)
{
    return count < text.size ? (struct slice){text.data + count, text.size - count} : (struct slice){"", 0};
}

/* Removes the first `count` bytes from `text`, and returns them. */
static inline struct slice slice_take(struct slice *text, size_t count)
{
    struct slice taken = slice_head(*text, count);

    *text = slice_after(*text, count);
    return taken;
}

static inline struct slice slice_without_bom(struct slice text)
{
    return slice_starts_with(text, SLICE("\xEF\xBB\xBF")) ? slice_after(text, 3) : text;
}

/* Copies the bytes to `*room`, which must be large enough, and moves that past them. */
static inline struct slice slice_copy(char **room, struct slice bytes)
{
    struct slice copy = {*room, bytes.size};

    if (bytes.size > 0)
        *room = mempcpy(*room, bytes.data, bytes.size);
    return copy;
}
