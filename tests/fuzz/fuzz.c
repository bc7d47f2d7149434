#include "tests/fuzz/fuzz.h"

#include "base/log.h"

#include <stdio.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static fuzz_target *chosen;

void fuzz_register(const char *name, fuzz_target *target)
{
    if (strcmp(name, getenv("FUZZ_TARGET") ?: "") == 0)
        chosen = target;
}

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
    if (!chosen) {
        fputs("set FUZZ_TARGET to the name of a file in tests/fuzz/seeds\n", stderr);
        exit(2);
    }
    log_set_level(LOG_LEVEL_NONE);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    chosen((struct slice){(const char *)data, size});
    return 0;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

struct slice take_field(struct slice *input, char separator)
{
    const char *end = memchr(input->data, separator, input->size);
    struct slice field = slice_head(*input, end ? (size_t)(end - input->data) : input->size);

    *input = slice_after(*input, field.size + 1);
    return field;
}

char *text_of(struct slice bytes)
{
    return strndup(bytes.data, bytes.size);
}

bool contains(struct slice text, struct slice part)
{
    return memmem(text.data, text.size, part.data, part.size);
}

struct slice require_json(struct slice text)
{
    struct slice value;
    struct error err;
    bool is_json = json_parse(text, &value, &err);

    if (!is_json)
        fprintf(stderr, "%s: %.*s\n", err.message, SLICE_ARG(text));
    REQUIRE(is_json);
    return value;
}

bool may_nest_deeply(struct slice input)
{
    size_t openings = 0;

    for (size_t i = 0; i < input.size; i++)
        openings += input.data[i] == '[' || input.data[i] == '{';
    return openings > JSON_MAX_DEPTH - 8;
}

bool reads_next(struct reads *reads, struct slice *bytes)
{
    size_t wanted = reads->seed ? 1 + rand_r(&reads->seed) % reads->longest : reads->longest;
    struct slice next = slice_head(reads->rest, wanted);

    free(reads->block);
    reads->block = NULL;
    if (next.size == 0)
        return false;
    reads->block = memcpy(mem_alloc(next.size), next.data, next.size);
    reads->rest = slice_after(reads->rest, next.size);
    *bytes = (struct slice){reads->block, next.size};
    return true;
}

static void parse_one_way(stream_parser *parse, const void *context, struct reads reads, struct buf *found)
{
    parse(context, &reads, found);
    free(reads.block);
}

void parse_every_way(stream_parser *parse, const void *context, struct slice input, struct buf *found)
{
    AUTO_BUF struct buf bytewise = {0};
    AUTO_BUF struct buf uneven = {0};
    unsigned seed = 0;

    for (size_t i = 0; i < input.size; i++)
        seed = seed * 31 + (unsigned char)input.data[i];
    parse_one_way(parse, context, (struct reads){.rest = input, .longest = input.size}, found);
    parse_one_way(parse, context, (struct reads){.rest = input, .longest = 1}, &bytewise);
    parse_one_way(parse, context, (struct reads){.rest = input, .longest = 48, .seed = seed | 1}, &uneven);
    REQUIRE(slice_equal(buf_slice(found), buf_slice(&bytewise)));
    REQUIRE(slice_equal(buf_slice(found), buf_slice(&uneven)));
}
