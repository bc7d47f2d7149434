#include "cli/echo.h"

#include "base/json.h"
#include "base/utf8.h"

#include <stdio.h>

static FILE *file_of(enum output_stream stream)
{
    return stream == OUTPUT_STDOUT ? stdout : stderr;
}

static void write_some(void *context)
{
    struct echo *echo = context;

    for (enum output_stream i = 0; i < OUTPUT_STREAM_COUNT && !echo->failure.kind; i++) {
        if (!gate_write(echo->streams[i].gate, fileno(file_of(i)), &echo->streams[i].unwritten)) {
            error_from_errno(&echo->failure, "cannot write the output");
            echo->failed(echo->context);
        }
    }
}

void echo_start(struct echo *echo, struct loop *loop, loop_callback *failed, void *context)
{
    echo->failed = failed;
    echo->context = context;
    for (enum output_stream i = 0; i < OUTPUT_STREAM_COUNT; i++)
        echo->streams[i].gate = gate_new(loop, fileno(file_of(i)), UV_WRITABLE, write_some, echo);
}

void echo_stop(struct echo *echo)
{
    for (int i = 0; i < OUTPUT_STREAM_COUNT; i++)
        gate_free(echo->streams[i].gate);
}

static void begin_attempt(struct echo *echo, int64_t attempt)
{
    if (echo->attempt > 0)
        buf_append_text(&echo->streams[OUTPUT_STDERR].unwritten,
                        "toolq: the call was cut off, and runs again\n");
    echo->attempt = attempt;
    for (int i = 0; i < OUTPUT_STREAM_COUNT; i++)
        echo->streams[i].shown = echo->streams[i].total = 0;
}

/* After a gap nothing more is shown until the end, for the result may hold what is missing. */
void echo_event(struct echo *echo, struct slice text)
{
    AUTO_BUF struct buf data = {0};
    struct output_event event;

    if (!output_read_event(&event, text, &data) || event.case_index != OUTPUT_NO_CASE)
        return;
    if (event.attempt != echo->attempt)
        begin_attempt(echo, event.attempt);

    struct echo_stream *stream = &echo->streams[event.stream];

    stream->total = MAX(stream->total, event.offset + (int64_t)data.size);
    if (event.offset == stream->shown) {
        buf_append(&stream->unwritten, event.data);
        stream->shown += (int64_t)data.size;
    }
    write_some(echo);
}

/* `kept` is the whole stream, or else its start and its end, half each. */
static struct slice unseen_part(const struct echo_stream *stream, struct slice kept)
{
    size_t shown = (size_t)stream->shown;
    size_t missing = MAX((size_t)stream->total, kept.size) - shown;

    if (shown < kept.size / 2 || (size_t)stream->total <= kept.size)
        return slice_after(kept, shown);
    return utf8_without_remnant(slice_after(kept, kept.size - MIN(missing, kept.size - kept.size / 2)));
}

bool echo_complete(struct echo *echo, struct slice payload)
{
    bool whole = true;

    for (enum output_stream i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        struct echo_stream *stream = &echo->streams[i];
        AUTO_BUF struct buf kept = {0};

        output_read(&kept, payload, i);

        struct slice unseen = unseen_part(stream, buf_slice(&kept));

        buf_append(&stream->unwritten, unseen);
        whole &= stream->shown + (int64_t)unseen.size == stream->total;
    }
    return whole || !json_is_true(json_get(payload, "truncated"));
}

void echo_flush(struct echo *echo)
{
    for (enum output_stream i = 0; i < OUTPUT_STREAM_COUNT; i++) {
        struct slice bytes = buf_slice(&echo->streams[i].unwritten);

        fwrite(bytes.data, 1, bytes.size, file_of(i));
        fflush(file_of(i));
        buf_clear(&echo->streams[i].unwritten);
    }
}

void echo_free(struct echo *echo)
{
    for (int i = 0; i < OUTPUT_STREAM_COUNT; i++)
        buf_free(&echo->streams[i].unwritten);
}
