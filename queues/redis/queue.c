/* A Redis queue's life: opening, outages, tidying and closing. */
#include "base/log.h"
#include "base/random.h"
#include "queues/redis/internal.h"
#include "queues/redis/open.h"

#include <math.h>

enum {
    TIDY_INTERVAL_MS = 1000,
    LAST_READ_MS = 20, /* a read that is unanswered after this long is blocked, and safe to hang up on */
    CLOSE_PATIENCE_MS = 3000,
};

void redis_queue_eval(struct redis_queue *queue, struct redis *redis, enum script script, size_t count,
                      redis_callback *done)
{
    redis_eval(redis, script, 4, 6 + count, done, queue);
    redis_add_text(redis, queue->config->requests);
    redis_add_text(redis, queue->config->replies);
    redis_add_text(redis, queue->config->dead);
    redis_add_text(redis, queue->receipt_key);
    redis_add_text(redis, queue->config->group);
    redis_add_text(redis, queue->consumer);
}

void redis_queue_release(struct redis_queue *queue, struct hold *hold)
{
    queue->queue.events->released(queue->queue.context, &hold->delivery);
    commit_free_hold(queue, hold);
    HASH_DEL(queue->holds, hold);
    freeReplyObject(hold->entry);
    free(hold);
}

static void on_tidied(void *context, redisReply *reply)
{
    struct redis_queue *queue = context;
    struct error err;
    bool failed = !redis_check(reply, &err);

    timer_start(queue->tidy, TIDY_INTERVAL_MS);
    if (failed && err.kind == ERROR_UNAVAILABLE) {
        redis_drop(queue->writer, &err);
        return;
    }
    if (failed && !queue->tidy_failed)
        log_warning("%s: cannot trim the streams: %s", queue->config->name, err.message);
    queue->tidy_failed = failed;
    queue->queue.health.backlog = failed ? -1 : redis_number(redis_at(reply, 0));
    queue->queue.health.dead_letters = failed ? -1 : redis_number(redis_at(reply, 1));
}

/* This is also the traffic by which an idle writer notices that Redis is silent or read-only. */
static void tidy(void *context)
{
    struct redis_queue *queue = context;

    if (queue->phase != PHASE_SERVING || !redis_is_up(queue->writer)) {
        timer_start(queue->tidy, TIDY_INTERVAL_MS);
        return;
    }
    redis_queue_eval(queue, queue->writer, SCRIPT_TIDY, 2, on_tidied);
    redis_add_number(queue->writer, queue->lease_ms);
    redis_add_number(queue->writer, oldest_reply_ms(queue));
}

static void on_prepared(void *context, redisReply *reply)
{
    struct redis_queue *queue = context;
    struct error err;

    if (queue->phase != PHASE_STARTING)
        return;
    if (!redis_check(reply, &err)) {
        redis_drop(queue->reader, &err);
        return;
    }
    queue->phase = PHASE_SERVING;
    queue->queue.health.is_connected = true;
    timer_start(queue->tidy, 0);
    take_resume(queue);
    queue->queue.events->ready(queue->queue.context);
}

static void on_reader_up(void *context)
{
    struct redis_queue *queue = context;

    if (queue->phase == PHASE_STARTING)
        redis_queue_eval(queue, queue->reader, SCRIPT_PREPARE, 0, on_prepared);
    take_resume(queue);
}

static void on_writer_up(void *context)
{
    struct redis_queue *queue = context;

    timer_start(queue->tidy, 0);
    commit_resume(queue);
    take_resume(queue);
}

static enum outage outage_of(const struct redis *redis, const struct error *cause)
{
    if (cause->kind != ERROR_UNAVAILABLE)
        return OUTAGE_REFUSING;
    return redis_has_refused(redis) ? OUTAGE_REFUSING_FOR_NOW : OUTAGE_UNREACHABLE;
}

/* An outage is reported once, and again only if Redis returns to refuse us. */
static void report_outage(struct redis_queue *queue, const struct redis *redis, const struct error *cause)
{
    enum outage outage = outage_of(redis, cause);
    struct error err = *cause;

    queue->queue.health = QUEUE_HEALTH_UNKNOWN;
    redis_queue_check_closing(queue);
    if (outage <= queue->outage)
        return;
    queue->outage = outage;
    if (queue->phase == PHASE_STARTING && outage == OUTAGE_REFUSING) {
        queue->phase = PHASE_FAILED;
        error_wrap(&err, "%s", queue->config->name);
        queue->queue.events->failed(queue->queue.context, &err);
    } else {
        log_warning("%s: waiting for Redis: %s", queue->config->name, err.message);
    }
}

static void on_reader_down(void *context, const struct error *cause)
{
    struct redis_queue *queue = context;

    take_forget_connection(queue);
    report_outage(queue, queue->reader, cause);
}

static void on_writer_down(void *context, const struct error *cause)
{
    struct redis_queue *queue = context;

    additions_forget_connection(queue);
    report_outage(queue, queue->writer, cause);
}

static void on_recovered(void *context)
{
    struct redis_queue *queue = context;

    if (queue->phase != PHASE_SERVING || redis_is_troubled(queue->reader) || redis_is_troubled(queue->writer))
        return;
    queue->outage = OUTAGE_NONE;
    queue->queue.health.is_connected = true;
    log_info("%s: Redis is back", queue->config->name);
}

static void destroy(void *context)
{
    struct redis_queue *queue = context;
    struct queue base = queue->queue;

    if (queue->holds)
        log_warning("%s: Redis did not take the outcome of %u jobs; they return when their leases run out",
                    queue->config->name, HASH_COUNT(queue->holds));
    while (queue->holds)
        redis_queue_release(queue, queue->holds);
    redis_close(queue->reader);
    redis_close(queue->writer);
    take_free(queue);
    commit_free(queue);
    repeats_free(queue);
    additions_free(queue);
    timer_free(queue->tidy);
    timer_free(queue->close_timer);
    loop_cancel(queue->loop, &queue->close_step);
    free(queue->consumer);
    free(queue->receipt_key);
    free(queue);
    base.events->closed(base.context);
}

static void on_left(void *context, redisReply *reply UNUSED)
{
    destroy(context);
}

static void stop_reader(struct redis_queue *queue)
{
    redis_close(queue->reader);
    queue->reader = NULL;
    timer_start(queue->close_timer, CLOSE_PATIENCE_MS);
}

/* Closing waits for the last read, then for the holds and repeats, then for leave.lua. */
static void close_step(void *context)
{
    struct redis_queue *queue = context;

    if (queue->reader && !queue->take.busy)
        stop_reader(queue);
    if (queue->reader || queue->holds || queue->repeats.bytes > 0)
        return;
    if (!redis_is_up(queue->writer)) {
        destroy(queue);
    } else if (queue->phase == PHASE_CLOSING) {
        queue->phase = PHASE_LEAVING;
        redis_queue_eval(queue, queue->writer, SCRIPT_LEAVE, 0, on_left);
    }
}

static void on_close_timer(void *context)
{
    struct redis_queue *queue = context;

    if (!queue->reader) {
        destroy(queue);
        return;
    }
    stop_reader(queue);
    redis_queue_check_closing(queue);
}

void redis_queue_check_closing(struct redis_queue *queue)
{
    if (queue->phase >= PHASE_CLOSING)
        loop_defer(queue->loop, &queue->close_step);
}

static void close_queue(struct queue *base)
{
    struct redis_queue *queue = redis_queue_of(base);

    if (queue->phase >= PHASE_CLOSING)
        return;
    queue->phase = PHASE_CLOSING;
    timer_start(queue->close_timer, LAST_READ_MS);
    repeats_wind_up(queue);
    redis_queue_check_closing(queue);
}

static void connect_both(struct redis_queue *queue, struct net *net)
{
    static const struct redis_events reader_events = {on_reader_up, on_reader_down, on_recovered};
    static const struct redis_events writer_events = {on_writer_up, on_writer_down, on_recovered};

    /* After an outage, a worker must be back within a lease of the first one that is. */
    const struct redis_options options = {
        .address = &queue->config->redis,
        .scripts = redis_queue_scripts,
        .script_count = SCRIPT_COUNT,
        .patience_ms = (uint64_t)MIN(MAX(queue->lease_ms / 3, 2000), 10000),
        .longest_backoff_ms = (uint64_t)MIN(MAX(queue->lease_ms / 4, 100), 1000),
    };

    queue->writer = redis_open(net, &options, &writer_events, queue);
    queue->reader = redis_open(net, &options, &reader_events, queue);
}

struct queue *redis_queue_open(struct net *net, const struct queue_config *config, const char *worker,
                               struct error *err UNUSED)
{
    static const struct queue_ops ops = {
        .allow = take_allow,
        .begin = commit_begin,
        .settle = commit_settle,
        .hand_back = commit_hand_back,
        .close = close_queue,
        .publish = commit_publish,
        .backlog = commit_backlog,
        .add = additions_add,
    };

    /* Workers in containers can share a host name and a process id, but must not share leases. */
    char *consumer = random_name(worker, ':');
    struct redis_queue *queue = mem_alloc(sizeof(*queue));

    queue->queue = (struct queue){
        .ops = &ops,
        .name = config->name,
        .config = config,
        .replies = config->replies,
        .weight = config->weight,
        .shares = true,
        .repeats = true,
        .health = QUEUE_HEALTH_UNKNOWN,
    };
    queue->loop = net_loop(net);
    queue->config = config;
    queue->consumer = consumer;
    queue->receipt_key = mem_format("%s:receipt:%s", config->requests, consumer);
    queue->lease_ms = (int64_t)ceil(config->lease_seconds * 1000);
    queue->reply_ttl_ms = (int64_t)ceil(config->reply_ttl_seconds * 1000);
    queue->tidy = timer_new(queue->loop, tidy, queue);
    queue->close_timer = timer_new(queue->loop, on_close_timer, queue);
    queue->close_step = (struct deferred){.run = close_step, .context = queue};
    take_init(queue);
    commit_init(queue);
    repeats_init(queue);
    additions_init(queue);
    connect_both(queue, net);
    return &queue->queue;
}
