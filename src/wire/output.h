/* A program's output in a result (`stdout` and `stderr`, their exact bytes, and `truncated`), and in events.
 */
#pragma once

#include "base/buf.h"

enum output_stream {
    OUTPUT_STDOUT,
    OUTPUT_STDERR,
    OUTPUT_STREAM_COUNT,
};

#define OUTPUT_NO_CASE (-1)
#define OUTPUT_MAX_OFFSET (INT64_C(1) << 53)

/* A piece of live output. */
struct output_event {
    enum output_stream stream;
    int64_t offset; /* in bytes, within this attempt and case */
    struct slice data;
    int64_t attempt;
    int64_t case_index; /* or OUTPUT_NO_CASE */
};

void output_write_event(struct buf *out, const struct output_event *event);

/* Returns false if `text` is no event. Its bytes are put in `data`, which must be empty. */
bool output_read_event(struct output_event *event, struct slice text, struct buf *data);

/* Appends a stream's members to an object being written. If `tail` is not empty, bytes were dropped between
 * the two, and what is left of a character there is dropped too. */
void output_put(struct buf *out, enum output_stream stream, struct slice head, struct slice tail);

/* Appends the exact bytes of a stream in one run's result, if it has that stream. */
void output_read(struct buf *out, struct slice run, enum output_stream stream);

/* Appends `payload`, which is one run's result or a list of `cases`, with the middle of its streams cut out
 * until it takes at most `max_bytes`. Returns false if it takes more with no output at all, which is then
 * what was appended. */
bool output_fit(struct buf *out, struct slice payload, size_t max_bytes);
