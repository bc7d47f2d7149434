/* The Kafka queue's life, and its operations. */
#include "queues/kafka/internal.h"

#include "base/clock.h"
#include "base/log.h"
#include "queues/kafka/topics.h"

enum {
    SETUP_RETRY_MS = 250,
    CLOSING_MS = 3000,
    LEAVING_MS = 2000,

    /* Kafka waits for a member in a rebalance for max.poll.interval.ms, and the grace must fit in that. */
    POLL_MARGIN_SECONDS = 270,
    LONGEST_POLL_SECONDS = 86400,
};

void kafka_queue_changed(void *context)
{
    struct kafka_queue *queue = context;

    if (queue->phase != PHASE_CLOSED)
        loop_defer(queue->loop, &queue->advance);
}

static void on_failed(void *context, const struct error *err)
{
    struct kafka_queue *queue = context;

    if (queue->phase > PHASE_FAILED && queue->phase < PHASE_LEAVING && outbox_is_out_of_step(queue) &&
        !rd_kafka_fatal_error(queue->consumer->rk, NULL, 0)) {
        log_warning("%s", err->message);
        return;
    }
    if (queue->phase == PHASE_STARTING)
        queue->phase = PHASE_FAILED;
    if (queue->phase <= PHASE_SERVING)
        queue->queue.events->failed(queue->queue.context, err);
}

static void make_topics(void *argument)
{
    struct kafka_queue *queue = argument;
    const struct queue_config *config = queue->config;
    rd_kafka_t *rk = queue->producer->rk;

    if (topic_ensure(rk, config->requests, (int)config->partitions, &queue->setup_failure) &&
        topic_ensure(rk, config->replies, (int)config->partitions, &queue->setup_failure) &&
        topic_ensure(rk, config->dead, 1, &queue->setup_failure))
        queue->setup_failure.kind = ERROR_NONE;
}

static void on_topics_made(void *argument)
{
    struct kafka_queue *queue = argument;
    struct error *failure = &queue->setup_failure;

    if (queue->phase != PHASE_STARTING)
        return;
    if (failure->kind == ERROR_UNAVAILABLE) {
        kafka_complain(queue->producer, "%s", failure->message);
        timer_start(queue->deadline, SETUP_RETRY_MS);
    } else if (failure->kind) {
        error_wrap(failure, "%s", queue->config->name);
        on_failed(queue, failure);
    } else {
        queue->phase = PHASE_SERVING;
        queue->producer->was_reached = queue->consumer->was_reached = true;
        queue->queue.health.is_connected = true;
        timer_start(queue->survey, 0);
        queue->queue.events->ready(queue->queue.context);
        kafka_queue_changed(queue);
    }
}

static void on_deadline(void *context)
{
    struct kafka_queue *queue = context;

    if (queue->phase == PHASE_STARTING)
        kafka_offload(queue->producer, make_topics, on_topics_made, queue);
    else
        kafka_queue_changed(queue);
}

static void on_handle_closed(void *context)
{
    struct kafka_queue *queue = context;

    if (--queue->open_handles > 0)
        return;
    timer_free(queue->deadline);
    timer_free(queue->grace);
    timer_free(queue->linger);
    timer_free(queue->retry);
    timer_free(queue->commit_delay);
    timer_free(queue->survey);
    strlist_free(&queue->temporary_topics);
    if (queue->queue.events)
        queue->queue.events->closed(queue->queue.context);
    free(queue);
}

static void begin_leaving(struct kafka_queue *queue)
{
    group_forget_partitions(queue);
    for (int state = 0; state < HOLD_STATE_COUNT; state++)
        while (queue->holds[state])
            hold_release(queue->holds[state]);
    queue->phase = PHASE_LEAVING;
    timer_start(queue->deadline, LEAVING_MS);
    kafka_close(queue->producer, on_handle_closed);
    if (group_is_revoking(queue))
        rd_kafka_assign(queue->consumer->rk, NULL);
    queue->membership = GROUP_OUT;

    rd_kafka_error_t *refusal = rd_kafka_consumer_close_queue(queue->consumer->rk, queue->consumer->inbox);

    if (refusal)
        rd_kafka_error_destroy(refusal);
}

static void finish_leaving(struct kafka_queue *queue)
{
    queue->phase = PHASE_CLOSED;
    loop_cancel(queue->loop, &queue->advance);
    kafka_take_reset(queue);
    rd_kafka_queue_cb_event_enable(queue->fetched, NULL, NULL);
    rd_kafka_queue_destroy(queue->fetched);
    kafka_close(queue->consumer, on_handle_closed);
}

static void tell_owner(struct kafka_queue *queue)
{
    while (queue->holds[HOLD_DROPPED])
        hold_release(queue->holds[HOLD_DROPPED]);

    /* Only this worker can have a job of its partitions, so what it hands back waits for it here. */
    for (struct hold *hold; (hold = queue->holds[HOLD_HANDED_BACK]);) {
        hold_move(hold, HOLD_RETURNED);
        queue->queue.events->released(queue->queue.context, &hold->delivery);
        hold->delivery.owner = NULL;
    }
}

static void on_event(void *context, rd_kafka_event_t *event);

static const struct kafka_events handle_events = {on_event, on_failed, kafka_queue_changed};

static struct kafka *open_producer(struct kafka_queue *queue, struct error *err)
{
    static const struct kafka_setting producing[] = {{"message.timeout.ms", "0"}, {0}};

    return kafka_open(queue->loop, RD_KAFKA_PRODUCER, queue->config, producing, &handle_events, queue, err);
}

static void renew_producer(struct kafka_queue *queue)
{
    struct error err;
    struct kafka *producer = open_producer(queue, &err);

    if (producer) {
        log_info("%s: replies go on through a new producer", queue->config->name);
        kafka_close(queue->producer, on_handle_closed);
        queue->open_handles++;
        queue->producer = producer;
        producer->was_reached = true;
        outbox_restart(queue);
    } else {
        kafka_complain(queue->consumer, "cannot make a new producer: %s", err.message);
        strlist_free(&queue->temporary_topics);
    }
}

static void advance(void *context)
{
    struct kafka_queue *queue = context;

    if (queue->phase == PHASE_LEAVING) {
        if (rd_kafka_consumer_closed(queue->consumer->rk) || !timer_is_set(queue->deadline))
            finish_leaving(queue);
        return;
    }
    tell_owner(queue);
    if (queue->phase > PHASE_FAILED && outbox_wants_producer(queue))
        renew_producer(queue);
    outbox_flush(queue);
    group_advance(queue);
    queue->commit_due |= queue->phase == PHASE_CLOSING && !queue->commit_failed;
    offsets_commit(queue);
    kafka_take(queue);
    if (queue->phase == PHASE_CLOSING &&
        ((!holds_are_busy(queue) && offsets_are_settled(queue)) || !timer_is_set(queue->deadline)))
        begin_leaving(queue);
}

static void on_event(void *context, rd_kafka_event_t *event)
{
    struct kafka_queue *queue = context;

    if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR)
        outbox_report(queue, event);
    else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_OFFSET_COMMIT)
        offsets_answered(queue, event);
    else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE)
        group_rebalance(queue, event);
}

static void allow(struct queue *base, struct allowance allowance)
{
    struct kafka_queue *queue = kafka_queue_of(base);

    if (allowance.open || queue->idle_since_us == 0)
        queue->idle_since_us = allowance.open ? 0 : clock_now_us();
    queue->allowed = allowance;
    kafka_queue_changed(queue);
}

static void record_attempts(struct hold *hold, unsigned attempts, enum hold_state state)
{
    if (hold->state == HOLD_DROPPED)
        return;
    hold->entry->attempts = attempts;
    offsets_note(kafka_queue_of(hold->delivery.queue), hold->partition);
    hold_move(hold, state);
}

static void begin(struct delivery *delivery, unsigned attempt, bool awaited)
{
    record_attempts(hold_of(delivery), attempt, awaited ? HOLD_AWAITING_COMMIT : HOLD_BEGUN);
    if (awaited)
        offsets_hurry(kafka_queue_of(delivery->queue));
}

static void hand_back(struct delivery *delivery, UNUSED struct slice job_id, unsigned attempts)
{
    record_attempts(hold_of(delivery), attempts, HOLD_HANDED_BACK);
}

static void close_queue(struct queue *base)
{
    struct kafka_queue *queue = kafka_queue_of(base);

    queue->phase = PHASE_CLOSING;
    queue->commit_failed = false;
    timer_start(queue->deadline, CLOSING_MS);
    outbox_hurry(queue);
}

static bool open_handles(struct kafka_queue *queue, struct error *err)
{
    AUTO_FREE char *poll_ms = mem_format(
        "%.0f", MIN(queue->config->drain_seconds + POLL_MARGIN_SECONDS, LONGEST_POLL_SECONDS) * 1000);
    const struct kafka_setting consuming[] = {
        {"group.id", queue->config->group},
        {"partition.assignment.strategy", "range,roundrobin"},
        {"session.timeout.ms", "30000"},
        {"heartbeat.interval.ms", "500"},
        {"max.poll.interval.ms", poll_ms},

        /* Once either is reached, fetching rests for up to a second, so they must hold a second's work. */
        {"queued.min.messages", "20000"},
        {"queued.max.messages.kbytes", "32768"},

        {"topic.metadata.refresh.interval.ms", "30000"},
        {0},
    };

    queue->producer = open_producer(queue, err);
    if (queue->producer)
        queue->consumer =
            kafka_open(queue->loop, RD_KAFKA_CONSUMER, queue->config, consuming, &handle_events, queue, err);
    queue->open_handles = queue->consumer ? 2 : 1;
    return queue->consumer;
}

struct queue *kafka_queue_open(struct net *net, const struct queue_config *config, UNUSED const char *worker,
                               struct error *err)
{
    static const struct queue_ops ops = {
        .allow = allow,
        .begin = begin,
        .settle = outbox_settle,
        .hand_back = hand_back,
        .close = close_queue,
        .publish = outbox_publish,
        .backlog = outbox_backlog,
        .add = outbox_add,
    };
    struct kafka_queue *queue = mem_alloc(sizeof(*queue));

    queue->queue = (struct queue){
        .ops = &ops,
        .name = config->name,
        .config = config,
        .replies = config->replies,
        .weight = config->weight,
        .health = QUEUE_HEALTH_UNKNOWN,
    };
    queue->loop = net_loop(net);
    queue->config = config;
    if (!open_handles(queue, err)) {
        if (queue->producer)
            kafka_close(queue->producer, on_handle_closed);
        else
            free(queue);
        return NULL;
    }
    queue->fetched = rd_kafka_queue_new(queue->consumer->rk);
    kafka_watch(queue->consumer, queue->fetched);
    queue->advance = (struct deferred){.run = advance, .context = queue};
    queue->grace = timer_new(queue->loop, kafka_queue_changed, queue);
    queue->linger = timer_new(queue->loop, outbox_hurry, queue);
    queue->retry = timer_new(queue->loop, outbox_retry, queue);
    queue->commit_delay = timer_new(queue->loop, offsets_hurry, queue);
    queue->survey = timer_new(queue->loop, health_survey, queue);
    queue->deadline = timer_new(queue->loop, on_deadline, queue);
    timer_start(queue->deadline, 0);
    return &queue->queue;
}
