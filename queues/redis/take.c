/* Bringing jobs in. Reading and reclaiming take turns on one connection, so together they keep to the
 * allowance, and reclaim.lua can trust its list of what we hold. */
#include "base/clock.h"
#include "base/log.h"
#include "queues/redis/internal.h"

enum {
    TICK_MS = 250, /* how long a read blocks, and how often we reclaim */
    MOST_AT_ONCE = 512,
    FIRST_ENTRY_BYTES = 4 * 1024 * 1024, /* a backlog is assumed heavy until it has been seen */
};

static size_t room(const struct redis_queue *queue)
{
    /* A job could not begin without the writer, so others had better have it. */
    if (queue->take.allowed.bytes == 0 || !redis_is_up(queue->writer))
        return 0;
    return MIN(queue->take.allowed.calls, MOST_AT_ONCE);
}

/* Takes an entry out of the list `entries` and gives it to the owner. */
static void take_entry(struct redis_queue *queue, redisReply *entries, size_t index)
{
    redisReply *entry = redis_at(entries, index);
    const redisReply *fields = redis_at(entry, 1);
    int64_t delivery_count = redis_number(redis_at(entry, 2)); /* only on what was reclaimed */
    struct slice position = redis_text(redis_at(entry, 0));
    struct entry_id id = entry_id_parse(position);
    struct hold *hold = NULL;

    /* When closing, leave.lua hands it back. One that we hold comes again if Redis forgot delivering it. */
    HASH_FIND(hh, queue->holds, &id, sizeof(id), hold);
    if (hold || queue->phase != PHASE_SERVING)
        return;

    hold = mem_alloc(sizeof(*hold));
    hold->entry = entry;
    entries->element[index] = NULL;
    hold->id = id;
    hold->verb = VERB_HOLD;
    hold->attempts = (unsigned)MIN(MAX(delivery_count - 1, 0), INT32_MAX);
    hold->delivery = (struct delivery){
        .queue = &queue->queue,
        .envelope = redis_field(fields, SLICE("envelope")),
        .job_id = redis_field(fields, SLICE("job_id")),
        .reply_to = redis_field(fields, SLICE("reply_to")),
        .position = position,
        .enqueued_wall_us = entry_id_wall_us(id),
        .attempts = hold->attempts,
        .redelivered = redis_count(entry) > 2,
    };
    HASH_ADD(hh, queue->holds, id, sizeof(hold->id), hold);

    queue->take.allowed.calls -= MIN(queue->take.allowed.calls, 1);
    queue->take.allowed.bytes -= MIN(queue->take.allowed.bytes, hold->delivery.envelope.size);
    queue->queue.events->taken(queue->queue.context, &hold->delivery);
}

static size_t weight_of(const redisReply *entry)
{
    const redisReply *fields = redis_at(entry, 1);
    size_t bytes = 0;

    for (size_t i = 0; i < redis_count(fields); i++)
        bytes += redis_text(redis_at(fields, i)).size;
    return bytes;
}

static void take_entries(struct redis_queue *queue, redisReply *entries)
{
    size_t count = redis_count(entries);
    size_t bytes = 0;

    for (size_t i = 0; i < count; i++) {
        bytes += weight_of(redis_at(entries, i));
        take_entry(queue, entries, i);
    }

    /* The estimate rises at once and falls by steps. */
    if (count > 0)
        queue->take.entry_bytes = 1 + MAX(bytes / count, queue->take.entry_bytes / 4);
}

static void end_command(struct redis_queue *queue)
{
    queue->take.busy = false;
    take_resume(queue);
    redis_queue_check_closing(queue);
}

static bool group_is_gone(const redisReply *reply)
{
    return slice_starts_with(redis_text(reply), SLICE("NOGROUP")) ||
           slice_starts_with(redis_text(reply), SLICE("UNBLOCKED"));
}

static void on_read(void *context, redisReply *reply)
{
    struct redis_queue *queue = context;
    struct error err;

    end_command(queue);
    if (redis_check(reply, &err))
        take_entries(queue, redis_at(redis_at(reply, 0), 1));
    else if (group_is_gone(reply))
        queue->take.reclaim_due = true; /* which makes the group */
    else
        redis_drop(queue->reader, &err);
}

static void read_new(struct redis_queue *queue)
{
    struct redis *reader = queue->reader;
    size_t fitting = MAX(queue->take.allowed.bytes / queue->take.entry_bytes, 1);

    queue->take.busy = true;
    redis_command(reader, "XREADGROUP", 10, on_read, queue);
    redis_add_text(reader, "GROUP");
    redis_add_text(reader, queue->config->group);
    redis_add_text(reader, queue->consumer);
    redis_add_text(reader, "COUNT");
    redis_add_number(reader, (int64_t)MIN(room(queue), fitting));
    redis_add_text(reader, "BLOCK");
    redis_add_number(reader, TICK_MS);
    redis_add_text(reader, "STREAMS");
    redis_add_text(reader, queue->config->requests);
    redis_add_text(reader, ">");
}

static void on_reclaimed(void *context, redisReply *reply)
{
    struct redis_queue *queue = context;
    struct error err;

    end_command(queue);
    if (!redis_check(reply, &err)) {
        redis_drop(queue->reader, &err);
        return;
    }
    queue->redis_now_ms = redis_number(redis_at(reply, 0));
    queue->take.steady_since_ms = redis_number(redis_at(reply, 1));
    queue->take.more_to_reclaim = redis_number(redis_at(reply, 2)) != 0;

    long long deleted = redis_number(redis_at(reply, 3));

    if (deleted > 0)
        log_warning("%s: %lld unfinished requests were deleted from %s by someone else; do not trim it",
                    queue->config->name, deleted, queue->config->requests);
    take_entries(queue, redis_at(reply, 4));
}

static void reclaim(struct redis_queue *queue)
{
    struct redis *reader = queue->reader;

    queue->take.busy = true;
    queue->take.reclaim_due = false;
    timer_start(queue->take.tick, TICK_MS);
    redis_queue_eval(queue, reader, SCRIPT_RECLAIM, 7 + HASH_COUNT(queue->holds), on_reclaimed);
    redis_add_number(reader, queue->lease_ms);
    redis_add_number(reader, MAX(queue->lease_ms / 2, 4 * TICK_MS));
    redis_add_number(reader, queue->redis_now_ms);
    redis_add_number(reader, queue->take.steady_since_ms);
    redis_add_number(reader, (int64_t)room(queue));
    redis_add_number(reader, (int64_t)MIN(queue->take.allowed.bytes, INT32_MAX));
    redis_add_number(reader, !queue->take.allowed.shuns_handed_back);
    for (const struct hold *hold = queue->holds; hold; hold = hold->hh.next)
        redis_add(reader, hold->delivery.position);
}

static void step(void *context)
{
    struct redis_queue *queue = context;

    if (queue->phase != PHASE_SERVING || queue->take.busy || !redis_is_up(queue->reader))
        return;

    /* Older jobs get free room first, or a backlog would starve them. */
    if (queue->take.reclaim_due || (queue->take.more_to_reclaim && room(queue) > 0))
        reclaim(queue);
    else if (room(queue) > 0)
        read_new(queue);
}

static void on_tick(void *context)
{
    struct redis_queue *queue = context;

    queue->take.reclaim_due = true;
    take_resume(queue);
}

void take_resume(struct redis_queue *queue)
{
    loop_defer(queue->loop, &queue->take.step);
}

void take_allow(struct queue *base, struct allowance allowance)
{
    struct redis_queue *queue = redis_queue_of(base);

    queue->take.reclaim_due |= queue->take.allowed.shuns_handed_back && !allowance.shuns_handed_back;
    queue->take.allowed = allowance;
    take_resume(queue);
}

void take_forget_connection(struct redis_queue *queue)
{
    queue->take.busy = false;
    queue->take.reclaim_due = true;
    queue->redis_now_ms = 0;
}

void take_init(struct redis_queue *queue)
{
    queue->take = (struct take){
        .entry_bytes = FIRST_ENTRY_BYTES,
        .reclaim_due = true,
        .step = {.run = step, .context = queue},
        .tick = timer_new(queue->loop, on_tick, queue),
    };
}

void take_free(struct redis_queue *queue)
{
    loop_cancel(queue->loop, &queue->take.step);
    timer_free(queue->take.tick);
}
