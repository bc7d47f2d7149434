/* Storing a reply again, for ai-parrot's client. It reads `replies` from `$`, and only after it has sent, so
 * it misses a reply that comes before its first read or between two reads. Repeats are a courtesy: the job
 * is settled by then, and one that cannot be sent is skipped. */
#include "base/clock.h"
#include "queues/redis/internal.h"

#include <utlist.h>

/* The wait before each step. A lone caller is listening within a millisecond or two; one that makes hundreds
 * of calls at once takes seconds to open their connections. */
static const int64_t waits_ms[REPEAT_STEPS] = {1, 4, 25, 200, 1000, 4000};

enum {
    /* A request this old has a listener, which can only have been between two reads. */
    OLD_REQUEST_MS = 5000,
    STEPS_WHEN_OLD = 3,

    LARGE_BYTES = 64 << 10, /* a larger reply is stored only at every second step */
    MOST_BYTES = 64 << 20,
    WIND_UP_MS = 250,
};

struct repeat {
    struct slice job_id;
    struct slice result;
    bool is_pending;
    struct hold *hold; /* whose `pending` it is */
    size_t step;
    size_t steps;
    int64_t stored; /* how many times so far */
    int64_t due_us;
    struct repeat *prev, *next;
    char text[];
};

static size_t weight_of(const struct repeat *repeat)
{
    return sizeof(*repeat) + repeat->job_id.size + repeat->result.size;
}

static void store(struct redis_queue *queue, struct repeat *repeat)
{
    struct redis *writer = queue->writer;

    if (!redis_is_up(writer))
        return;
    redis_command(writer, "XADD", repeat->is_pending ? 10 : 8, NULL, NULL);
    redis_add_text(writer, queue->config->replies);
    redis_add_text(writer, "*");
    redis_add_text(writer, "job_id");
    redis_add(writer, repeat->job_id);
    redis_add_text(writer, "result");
    redis_add(writer, repeat->result);
    redis_add_text(writer, "repeat");
    redis_add_number(writer, ++repeat->stored);
    if (repeat->is_pending) {
        redis_add_text(writer, "pending");
        redis_add_text(writer, "1");
    }
}

static void end(struct redis_queue *queue, struct repeat *repeat)
{
    DL_DELETE(queue->repeats.waiting[repeat->step], repeat);
    queue->repeats.bytes -= weight_of(repeat);
    if (repeat->hold)
        repeat->hold->repeat = NULL;
    free(repeat);
}

static void wait_for_step(struct repeats *repeats, struct repeat *repeat, size_t step)
{
    repeat->step = step;
    repeat->due_us = clock_now_us() + waits_ms[step] * US_PER_MS;
    DL_APPEND(repeats->waiting[step], repeat);
}

static void take_step(struct redis_queue *queue, struct repeat *repeat, bool is_cut_short)
{
    bool is_last = is_cut_short || repeat->step + 1 == repeat->steps;

    if (is_last || repeat->result.size <= LARGE_BYTES || repeat->step % 2 == 1)
        store(queue, repeat);
    if (is_last) {
        end(queue, repeat);
        return;
    }
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot follow utlist's links
    DL_DELETE(queue->repeats.waiting[repeat->step], repeat);
    wait_for_step(&queue->repeats, repeat, repeat->step + 1);
}

static void set_timer(struct repeats *repeats)
{
    int64_t next_us = repeats->last_call_us ? repeats->last_call_us : INT64_MAX;

    for (size_t step = 0; step < REPEAT_STEPS; step++)
        if (repeats->waiting[step])
            next_us = MIN(next_us, repeats->waiting[step]->due_us);
    if (repeats->bytes > 0)
        timer_start(repeats->timer, (uint64_t)MAX((next_us - clock_now_us()) / US_PER_MS, 1));
}

static void on_timer(void *context)
{
    struct redis_queue *queue = context;
    struct repeats *repeats = &queue->repeats;
    int64_t horizon_us = clock_now_us() + US_PER_MS; /* timers are no finer */
    bool is_last_call = repeats->last_call_us && repeats->last_call_us <= horizon_us;

    /* The oldest come first, and so are the ones to make room. */
    for (size_t step = REPEAT_STEPS; step-- > 0;) {
        for (struct repeat *repeat; (repeat = repeats->waiting[step]);) {
            bool is_cut_short = is_last_call || (repeats->bytes > MOST_BYTES && repeat->step > 0);

            if (!is_cut_short && repeat->due_us > horizon_us)
                break;
            take_step(queue, repeat, is_cut_short);
        }
    }
    set_timer(repeats);
    redis_queue_check_closing(queue);
}

static struct repeat *start(struct redis_queue *queue, const struct hold *hold, struct slice job_id,
                            struct slice result)
{
    struct repeat *repeat = mem_alloc(sizeof(*repeat) + job_id.size + result.size);
    int64_t sent_ms = hold->delivery.enqueued_wall_us / US_PER_MS; /* by Redis's clock */
    char *at = repeat->text;

    repeat->job_id = slice_copy(&at, job_id);
    repeat->result = slice_copy(&at, result);
    repeat->steps = sent_ms && queue->redis_now_ms - sent_ms > OLD_REQUEST_MS ? STEPS_WHEN_OLD : REPEAT_STEPS;
    queue->repeats.bytes += weight_of(repeat);
    wait_for_step(&queue->repeats, repeat, 0);
    set_timer(&queue->repeats);
    return repeat;
}

void repeat_reply(struct redis_queue *queue, const struct hold *hold)
{
    start(queue, hold, hold->reply.job_id, hold->reply.result);
}

void repeat_pending(struct redis_queue *queue, struct hold *hold, const struct message *pending)
{
    repeat_stop_pending(queue, hold);
    hold->repeat = start(queue, hold, pending->job_id, pending->body);
    hold->repeat->is_pending = true;
    hold->repeat->hold = hold;
}

void repeat_stop_pending(struct redis_queue *queue, struct hold *hold)
{
    if (hold->repeat)
        end(queue, hold->repeat);
}

void repeats_wind_up(struct redis_queue *queue)
{
    queue->repeats.last_call_us = clock_now_us() + WIND_UP_MS * US_PER_MS;
    set_timer(&queue->repeats);
}

void repeats_init(struct redis_queue *queue)
{
    queue->repeats.timer = timer_new(queue->loop, on_timer, queue);
}

void repeats_free(struct redis_queue *queue)
{
    for (size_t step = 0; step < REPEAT_STEPS; step++)
        while (queue->repeats.waiting[step])
            end(queue, queue->repeats.waiting[step]);
    timer_free(queue->repeats.timer);
}
