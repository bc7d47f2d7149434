/* Live output. The input is a line with another worker's events, `|` between them, and then a guest's frames
 * (guest.h). What is published must be readable, in order, and nothing but what was heard. */
#include "tests/fuzz/guest.h"

#include "wire/output.h"
#include "worker/worker_private.h"

struct listener {
    struct delivery delivery;
    struct buf heard; /* struct heard_byte, one after another */
    struct output_event last;
    int64_t reached[OUTPUT_STREAM_COUNT]; /* in the run that `last` is of */
};

struct heard_byte {
    int64_t stream, attempt, case_index, offset, value;
};

static struct heard_byte byte_of(const struct output_event *event, size_t at)
{
    return (struct heard_byte){event->stream, event->attempt, event->case_index, event->offset + (int64_t)at,
                               event->data.data[at]};
}

static bool is_in_range(const struct output_event *piece)
{
    return piece->offset >= 0 && piece->offset <= OUTPUT_MAX_OFFSET - (int64_t)piece->data.size;
}

static void hear(struct listener *listener, const struct output_event *piece)
{
    for (size_t i = 0; i < piece->data.size; i++) {
        struct heard_byte byte = byte_of(piece, i);

        buf_append(&listener->heard, BYTES_OF(byte));
    }
}

static void publish(struct delivery *delivery, const struct message *message)
{
    struct listener *listener = CONTAINER_OF(delivery, struct listener, delivery);
    AUTO_BUF struct buf data = {0};
    struct output_event event;

    REQUIRE(output_read_event(&event, message->body, &data));
    for (size_t i = 0; i < event.data.size; i++) {
        struct heard_byte byte = byte_of(&event, i);

        REQUIRE(contains(buf_slice(&listener->heard), BYTES_OF(byte)));
    }
    REQUIRE(event.offset >= listener->reached[event.stream]);
    listener->reached[event.stream] = event.offset + (int64_t)event.data.size;
}

/* Offsets start again with each run, and the job has by now published the last of the one before. */
static void note_run(struct listener *listener, const struct output_event *piece)
{
    if (piece->attempt != listener->last.attempt || piece->case_index != listener->last.case_index)
        memset(listener->reached, 0, sizeof(listener->reached));
    listener->last = *piece;
}

static void relay_events(struct job *job, struct listener *listener, struct slice events)
{
    while (events.size > 0) {
        AUTO_BUF struct buf data = {0};
        struct slice text = take_field(&events, '|');
        struct output_event event;
        bool is_event = output_read_event(&event, text, &data) && is_in_range(&event);

        if (is_event)
            hear(listener, &event);
        live_relay(job, text);
        if (is_event)
            note_run(listener, &event);
    }
}

static bool read_piece(struct output_event *piece, struct frame frame)
{
    bool is_stderr = frame.type == FRAME_STDERR || frame.type == FRAME_LIVE_STDERR;

    *piece = (struct output_event){is_stderr ? OUTPUT_STDERR : OUTPUT_STDOUT, .case_index = OUTPUT_NO_CASE};
    if ((!is_stderr && frame.type != FRAME_STDOUT && frame.type != FRAME_LIVE_STDOUT) ||
        !frame_take_prefix(&frame, &piece->offset, sizeof(piece->offset)))
        return false;
    piece->data = frame.payload;
    return is_in_range(piece);
}

static void watch_frames(struct job *job, struct listener *listener, struct slice frames)
{
    struct output_event piece;
    struct frame frame;
    struct error err;

    while (frame_take(&frames, &frame, &err) && frame.type) {
        bool is_piece = read_piece(&piece, frame);

        if (is_piece)
            hear(listener, &piece);
        job->call.watch(&job->call, frame);
        if (is_piece)
            note_run(listener, &piece);
        if (frame.type == FRAME_EXIT)
            return;
    }
}

FUZZ(live)
{
    static const struct queue_ops ops = {.publish = publish};
    AUTO_BUF struct buf frames = {0};
    struct error err;
    struct worker worker = {.loop = loop_new(&err)};
    struct queue queue = {.ops = &ops};
    struct listener listener = {.delivery.queue = &queue};
    struct job job = {.worker = &worker, .delivery = &listener.delivery, .envelope.streams = true};

    live_begin(&job);
    relay_events(&job, &listener, take_field(&input, '\n'));
    guest_write(&frames, input, 1);
    watch_frames(&job, &listener, buf_slice(&frames));
    live_end(&job);
    loop_free(worker.loop);
    buf_free(&listener.heard);
}
