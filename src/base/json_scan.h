/* The inner loop that validating and quoting JSON strings share. */
#pragma once

#include <stdint.h>
#include <string.h>

/* Returns the first byte that is a quote, a backslash, a control character or not ASCII; else `end`. */
static inline const char *json_skip_plain(const char *at, const char *end)
{
    typedef signed char block __attribute__((vector_size(16)));

    for (; end - at >= (long)sizeof(block); at += sizeof(block)) {
        block bytes;
        uint64_t halves[2];

        memcpy(&bytes, at, sizeof(bytes));
        bytes = (bytes < ' ') | (bytes == '"') | (bytes == '\\');
        memcpy(halves, &bytes, sizeof(halves));
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
        if (halves[0])
            return at + __builtin_ctzll(halves[0]) / 8;
        if (halves[1])
            return at + 8 + __builtin_ctzll(halves[1]) / 8;
#else
        if (halves[0] | halves[1])
            break;
#endif
    }
    while (at < end && (signed char)*at >= ' ' && *at != '"' && *at != '\\')
        at++;
    return at;
}

static inline const char *json_skip_space(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t'))
        at++;
    return at;
}
