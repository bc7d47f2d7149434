/* Fuzz targets for libFuzzer, all in one program. A target registers itself, and FUZZ_TARGET chooses one:
 *
 *     FUZZ(json) { REQUIRE(... input ...); }
 *
 * scripts/fuzz runs a target for each file in seeds/. */
#pragma once

#include "base/json.h"

typedef void fuzz_target(struct slice input);

void fuzz_register(const char *name, fuzz_target *target);

#define FUZZ(name)                                                                                           \
    static fuzz_target fuzz_##name;                                                                          \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        fuzz_register(#name, fuzz_##name);                                                                   \
    }                                                                                                        \
    static void fuzz_##name(struct slice input)

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Takes what comes before the next `separator` off `input`, with the separator. */
struct slice take_field(struct slice *input, char separator);

/* Up to the first NUL, to free(). */
char *text_of(struct slice bytes);

bool contains(struct slice text, struct slice part);

/* The value in `text`, which must be JSON. */
struct slice require_json(struct slice text);

/* Whether it may hold JSON too deep to be read back from inside a result. */
bool may_nest_deeply(struct slice input);

/* An input as a series of reads. Each is a block of its own, so that ASan sees a parser look past one, or
 * back at the one before. */
struct reads {
    struct slice rest;
    size_t longest;
    unsigned seed; /* 0 makes every read the longest */
    char *block;
};

bool reads_next(struct reads *reads, struct slice *bytes);

/* Parses `reads`, and appends all that it found, in a form that does not show where a read ended. */
typedef void stream_parser(const void *context, struct reads *reads, struct buf *found);

/* Requires the same findings from one read, from single bytes and from uneven reads, and appends them. */
void parse_every_way(stream_parser *parse, const void *context, struct slice input, struct buf *found);
