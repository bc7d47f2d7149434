/* A guest that tool code has taken over can send anything. */
#include "sandbox/outcome.h"
#include "tests/unit/unit.h"

static bool absorb(struct outcome *outcome, enum frame_type type, struct slice prefix, struct slice rest)
{
    static const struct frame_run limits = {.max_output_bytes = 8, .max_file_bytes = 8};
    AUTO_BUF struct buf bytes = {0};
    struct frame frame;
    struct error err;

    frame_put_prefixed(&bytes, type, 1, prefix, rest);

    struct slice input = buf_slice(&bytes);

    ck_assert(frame_take(&input, &frame, &err));
    return outcome_absorb(outcome, frame, &limits, &err);
}

static bool absorb_stdout(struct outcome *outcome, uint64_t offset, struct slice text)
{
    return absorb(outcome, FRAME_STDOUT, BYTES_OF(offset), text);
}

TEST(output_only_moves_forward_and_within_its_limit)
{
    CLEANUP(outcome_free) struct outcome outcome = {0};

    ck_assert(absorb_stdout(&outcome, 0, SLICE("head")));
    ck_assert(!absorb_stdout(&outcome, 3, SLICE("x")));
    ck_assert(!absorb_stdout(&outcome, UINT64_MAX, SLICE("x")));
    ck_assert(absorb_stdout(&outcome, 100, SLICE("tail")));
    ck_assert(!absorb_stdout(&outcome, 104, SLICE("x")));
    assert_slice(buf_slice(&outcome.stdout_stream.bytes), "headtail");
    ck_assert_uint_eq(outcome.stdout_stream.head_size, 4);
    ck_assert_uint_eq(outcome.stdout_stream.total, 104);
}

TEST(malformed_frames_are_refused)
{
    CLEANUP(outcome_free) struct outcome outcome = {0};
    uint32_t mode = 0644;

    ck_assert(!absorb(&outcome, FRAME_FILE_DATA, SLICE(""), SLICE("x")));
    ck_assert(!absorb(&outcome, FRAME_FILE, BYTES_OF(mode), SLICE("")));
    ck_assert(!absorb(&outcome, FRAME_FILE, BYTES_OF(mode), SLICE("too long a name")));
    ck_assert(!absorb(&outcome, FRAME_EXIT, SLICE(""), SLICE("short")));
    ck_assert(!absorb(&outcome, FRAME_STDERR, SLICE(""), SLICE("short")));
    ck_assert(!absorb(&outcome, FRAME_RUN, SLICE(""), SLICE("")));
}

TEST(bytes_that_are_no_frame_are_refused_and_part_of_one_is_awaited)
{
    struct slice text = SLICE("hello, worker\n");
    struct slice part = SLICE("\x02\x00\x05\x00\x01\x00\x00\x00"
                              "ab");
    struct frame frame;
    struct error err;

    ck_assert(!frame_take(&text, &frame, &err));
    ck_assert(frame_take(&part, &frame, &err));
    ck_assert_int_eq(frame.type, 0);
    ck_assert_uint_eq(part.size, 10);
}
