/* The inner loops that validating, reading and writing JSON share. */
#pragma once

#include "base/vector.h"

#include <stdbool.h>

/* Whether a byte stands for itself in a string. */
static inline bool json_is_plain(char byte)
{
    return (unsigned char)byte >= ' ' && byte != '"' && byte != '\\';
}

static ALWAYS_INLINE marks json_mark_special(const char *at)
{
    vector bytes = vector_at(at);

    return (bytes < ' ') | (bytes == '"') | (bytes == '\\');
}

/* Copies up to the first byte that is not plain, and returns its place, or `end`. `*to` needs room for
 * all the bytes up to `end`, since copying too many is quicker than copying just enough. */
static ALWAYS_INLINE const char *json_copy_plain(char **to, const char *from, const char *end)
{
    const char *at = vector_skip(from, end, json_mark_special);

    while (at < end && json_is_plain(*at))
        at++;
    if (at - from <= VECTOR_STRIDE && end - from >= VECTOR_STRIDE)
        memcpy(*to, from, VECTOR_STRIDE);
    else
        memcpy(*to, from, (size_t)(at - from));
    *to += at - from;
    return at;
}

static inline const char *json_skip_space(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    return at;
}
