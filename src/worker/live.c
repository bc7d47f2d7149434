#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "sandbox/cases.h"
#include "wire/output.h"

enum {
    EVENT_BYTES = 32 * 1024,                /* of output. With the worst of escapes, that fits any broker */
    MAX_BACKLOG_BYTES = 4 << 20,            /* of one job's events, in its queue */
    MAX_TOTAL_BYTES = FRAME_MAX_LIVE_BYTES, /* of all of one job's events */

    /* After a quiet time, this many go out at once. Then output is gathered, for one in each interval. */
    BURST = 8,
    INTERVAL_US = 10 * US_PER_MS,
};

/* Standard output or error, in one run. */
struct track {
    struct buf gathered; /* it ends at `heard` */
    int64_t heard;
    int64_t published; /* where the last event ended */
};

struct live {
    struct job *job;
    int64_t attempt, case_index; /* the run that `tracks` are of */
    int64_t earlier_attempts;
    struct track tracks[OUTPUT_STREAM_COUNT];
    enum output_stream first; /* the one that has waited longest */
    size_t total_bytes;
    int64_t due_us;
    struct deferred soon;
    struct timer *later;
};

static bool has_room(const struct live *live)
{
    const struct delivery *delivery = live->job->delivery;
    const struct queue_ops *ops = delivery->queue->ops;

    return live->total_bytes < MAX_TOTAL_BYTES &&
           (!ops->backlog || ops->backlog(delivery) < MAX_BACKLOG_BYTES);
}

static void publish(struct live *live, enum output_stream stream, int64_t offset, struct slice data)
{
    struct job *job = live->job;
    AUTO_BUF struct buf text = {0};

    output_write_event(&text, &(struct output_event){stream, offset, data, live->attempt, live->case_index});
    live->total_bytes += text.size;
    live->tracks[stream].published = offset + (int64_t)data.size;
    job->delivery->unhurried = false;
    job->delivery->queue->ops->publish(
        job->delivery, &(struct message){MESSAGE_EVENT, job->id, job->reply_to, buf_slice(&text), false});
}

/* Publishes or drops the next event's worth, and returns whether there was any. A character that is
 * unfinished stays, unless the stream `has_ended`. */
static bool release_one(struct live *live, enum output_stream stream, bool has_ended)
{
    struct track *track = &live->tracks[stream];
    struct slice data = slice_head(buf_slice(&track->gathered), EVENT_BYTES);

    if (!has_ended || data.size < track->gathered.size)
        data = utf8_without_stub(data);
    if (data.size == 0)
        return false;
    if (has_room(live))
        publish(live, stream, track->heard - (int64_t)track->gathered.size, data);
    buf_consume(&track->gathered, data.size);
    return true;
}

static void release_all(struct live *live, bool has_ended)
{
    for (int i = 0; i < OUTPUT_STREAM_COUNT; i++)
        while (release_one(live, (live->first + i) % OUTPUT_STREAM_COUNT, has_ended))
            continue;
}

static void on_due(void *context)
{
    struct live *live = context;

    live->due_us = MAX(live->due_us, clock_now_us() - BURST * INTERVAL_US) + INTERVAL_US;
    release_all(live, false);
}

static void schedule(struct live *live)
{
    int64_t wait_us = live->due_us - clock_now_us();

    if (timer_is_set(live->later))
        return;
    if (wait_us <= 0)
        loop_defer(live->job->worker->loop, &live->soon);
    else
        timer_start(live->later, (uint64_t)(wait_us / US_PER_MS) + 1);
}

/* If the last of a stream was dropped, an event with no data shows the gap. */
static void end_run(struct live *live)
{
    release_all(live, true);
    for (enum output_stream stream = 0; stream < OUTPUT_STREAM_COUNT; stream++) {
        struct track *track = &live->tracks[stream];

        if (track->published < track->heard)
            publish(live, stream, track->heard, SLICE(""));
        track->heard = track->published = 0;
    }
}

static void add(struct live *live, struct output_event piece)
{
    struct track *track = &live->tracks[piece.stream];
    int64_t end = piece.offset + (int64_t)piece.data.size;

    if (end > OUTPUT_MAX_OFFSET)
        return;
    if (piece.attempt != live->attempt || piece.case_index != live->case_index) {
        end_run(live);
        live->attempt = piece.attempt;
        live->case_index = piece.case_index;
    }
    if (end <= track->heard)
        return;
    if (piece.offset > track->heard) {
        release_all(live, false);
        buf_clear(&track->gathered);
        piece.data = utf8_without_remnant(piece.data);
    } else {
        piece.data = slice_after(piece.data, (size_t)(track->heard - piece.offset));
    }
    if (live->tracks[live->first].gathered.size == 0)
        live->first = piece.stream;
    buf_append(&track->gathered, piece.data);
    track->heard = end;
    while (track->gathered.size > EVENT_BYTES)
        release_one(live, piece.stream, false);
    schedule(live);
}

static void on_frame(struct call *call, struct frame frame)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    bool is_stdout = frame.type == FRAME_STDOUT || frame.type == FRAME_LIVE_STDOUT;
    bool is_stderr = frame.type == FRAME_STDERR || frame.type == FRAME_LIVE_STDERR;
    uint64_t offset;

    if (frame.type == FRAME_EXIT)
        end_run(job->live);
    if ((is_stdout || is_stderr) && frame_take_prefix(&frame, &offset, sizeof(offset)) &&
        offset <= OUTPUT_MAX_OFFSET)
        add(job->live, (struct output_event){is_stdout ? OUTPUT_STDOUT : OUTPUT_STDERR, (int64_t)offset,
                                             frame.payload, job->attempts, cases_index(call->cases)});
}

void live_begin(struct job *job)
{
    struct live *live = job->live;

    if (!job->envelope.streams)
        return;
    if (!live) {
        job->live = live = mem_alloc(sizeof(*live));
        live->job = job;
        live->soon = (struct deferred){.run = on_due, .context = live};
        live->later = timer_new(job->worker->loop, on_due, live);
    }
    live->earlier_attempts = MAX(live->attempt, job->attempts);
    job->call.run.flags |= RUN_STREAM;
    job->call.watch = on_frame;
}

static void relay(struct job *job, struct slice text, bool is_far)
{
    AUTO_BUF struct buf data = {0};
    struct output_event event;

    if (!job->live || !output_read_event(&event, text, &data))
        return;
    if (is_far)
        event.attempt += job->live->earlier_attempts;
    add(job->live, event);
}

void live_relay(struct job *job, struct slice event)
{
    relay(job, event, false);
}

void live_relay_far(struct job *job, struct slice event)
{
    relay(job, event, true);
}

void live_end(struct job *job)
{
    if (job->live)
        end_run(job->live);
    live_discard(job);
}

void live_discard(struct job *job)
{
    struct live *live = job->live;

    if (!live)
        return;
    for (int i = 0; i < OUTPUT_STREAM_COUNT; i++)
        buf_free(&live->tracks[i].gathered);
    loop_cancel(job->worker->loop, &live->soon);
    timer_free(live->later);
    free(live);
    job->live = NULL;
}
