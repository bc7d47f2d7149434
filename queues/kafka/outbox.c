/* Publishing replies and dead letters. A job is finished when the broker has confirmed its reply. */
#include "queues/kafka/internal.h"

#include "base/log.h"
#include "queues/kafka/topics.h"
#include "wire/result.h"

enum {
    LINGER_MS = 8,
    RETRY_MS = 500,
    SMALLEST_CUT_BYTES = 4096,
};

/* Kafka does not say what would fit, so a reply that it refuses is cut by this much at a time. */
static const double CUT = 0.7;

struct repair {
    struct kafka_queue *queue;
    char *topic;
    int partitions;
    struct error failure;
};

void outbox_hurry(void *context)
{
    struct kafka_queue *queue = context;

    queue->hurried = true;
    kafka_queue_changed(queue);
}

void outbox_retry(void *queue)
{
    holds_move(queue, HOLD_DELAYED, HOLD_DUE);
    outbox_hurry(queue);
}

void outbox_settle(struct delivery *delivery, const struct reply *reply)
{
    struct kafka_queue *queue = kafka_queue_of(delivery->queue);
    struct hold *hold = hold_of(delivery);

    buf_append(&hold->job_id, reply->job_id);
    buf_append(&hold->result, reply->result);
    hold->is_output = reply->is_output;
    hold->owes_dead_letter = reply->dead;
    if (!config_is_topic_name(reply->destination) && reply->destination.size > 0)
        kafka_complain(queue->producer, "a reply goes to `%s`, because `%.*s` cannot be a topic's name",
                       queue->config->replies, SLICE_BRIEF(reply->destination));
    else if (reply->destination.size > 0 &&
             !slice_equal(reply->destination, slice_of(queue->config->replies)))
        hold->destination = mem_format("%.*s", SLICE_ARG(reply->destination));
    hold_move(hold, HOLD_DUE);
    if (!delivery->unhurried)
        outbox_hurry(queue);
    else if (!timer_is_set(queue->linger))
        timer_start(queue->linger, LINGER_MS);
}

static const char *topic_of(const struct kafka_queue *queue, const struct hold *hold)
{
    if (hold->owes_dead_letter)
        return queue->config->dead;
    return hold->destination ? hold->destination : queue->config->replies;
}

static void fall_back(struct kafka_queue *queue, struct hold *hold, const char *reason)
{
    kafka_complain(queue->producer, "a reply goes to `%s`, because its `reply_to` is unusable: %s",
                   queue->config->replies, reason);
    free(hold->destination);
    hold->destination = NULL;
}

static void make_topic(void *argument)
{
    struct repair *repair = argument;

    topic_ensure(repair->queue->producer->rk, repair->topic, repair->partitions, &repair->failure);
}

static void on_repaired(void *argument)
{
    AUTO_FREE struct repair *repair = argument;
    AUTO_FREE char *topic = repair->topic;
    struct kafka_queue *queue = repair->queue;
    struct hold *hold;

    queue->repairing = false;
    if (queue->phase >= PHASE_LEAVING)
        return;
    if (!repair->failure.kind) {
        timer_start(queue->retry, 0);
        return;
    }
    kafka_complain(queue->producer, "%s", repair->failure.message);
    DL_FOREACH(queue->holds[HOLD_DELAYED], hold)
        if (repair->failure.kind != ERROR_UNAVAILABLE && hold->destination &&
            strcmp(hold->destination, topic) == 0)
            fall_back(queue, hold, repair->failure.message);
    timer_start(queue->retry, RETRY_MS);
}

static void repair_topic(struct kafka_queue *queue, const char *topic)
{
    if (queue->repairing)
        return;

    struct repair *repair = mem_alloc(sizeof(*repair));

    repair->queue = queue;
    repair->topic = mem_strdup(topic);
    repair->partitions = topic == queue->config->replies ? (int)queue->config->partitions : 1;
    queue->repairing = true;
    timer_stop(queue->retry);
    kafka_offload(queue->producer, make_topic, on_repaired, repair);
}

/* Returns false if there is nothing more to take out. */
static bool make_smaller(const struct kafka_queue *queue, struct hold *hold)
{
    size_t size = hold->result.size;
    struct error err;

    if (hold->owes_dead_letter && !hold->omits_envelope) {
        hold->omits_envelope = true;
        return true;
    }
    if (hold->job_id.size > ENVELOPE_MAX_NAME_BYTES && hold->job_id.size > size) {
        buf_truncate(&hold->job_id, ENVELOPE_MAX_NAME_BYTES);
        return true;
    }
    if (hold->owes_dead_letter || size <= SMALLEST_CUT_BYTES)
        return false;
    error_set(&err, ERROR_TOO_LARGE,
              "the result is too large for the topic `%s`: raise its `max.message.bytes`",
              topic_of(queue, hold));
    result_fit(&hold->result, (size_t)((double)size * CUT), hold->is_output, &err);
    return hold->result.size < size;
}

static bool is_missing(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART || code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
           code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
}

static bool is_too_large(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
}

static bool blames_topic(rd_kafka_resp_err_t code)
{
    return is_too_large(code) || code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION || code == RD_KAFKA_RESP_ERR_INVALID_RECORD ||
           code == RD_KAFKA_RESP_ERR_POLICY_VIOLATION;
}

static void on_refused(struct kafka_queue *queue, struct hold *hold, rd_kafka_resp_err_t code)
{
    bool mended = is_too_large(code) && make_smaller(queue, hold);

    if (!mended && blames_topic(code) && hold->destination && !hold->owes_dead_letter) {
        fall_back(queue, hold, rd_kafka_err2str(code));
        mended = true;
    }
    hold_move(hold, mended ? HOLD_DUE : HOLD_DELAYED);
    if (mended)
        outbox_hurry(queue);
    else if (is_missing(code))
        repair_topic(queue, topic_of(queue, hold));
    else
        kafka_complain(queue->producer, "cannot write to `%s`, and will keep trying: %s",
                       topic_of(queue, hold), rd_kafka_err2str(code));
    if (!mended && !queue->repairing && !timer_is_set(queue->retry))
        timer_start(queue->retry, RETRY_MS);
}

static void on_stored(struct kafka_queue *queue, struct hold *hold)
{
    if (hold->owes_dead_letter) {
        hold->owes_dead_letter = false;
        hold_move(hold, HOLD_DUE);
        outbox_hurry(queue);
        return;
    }
    if (hold->entry) {
        ledger_finish(&hold->partition->ledger, hold->entry);
        offsets_note(queue, hold->partition);
        hold->entry = NULL;
    }
    hold_release(hold);
}

void outbox_report(struct kafka_queue *queue, rd_kafka_event_t *event)
{
    for (const rd_kafka_message_t *message; (message = rd_kafka_event_message_next(event));) {
        if (message->err)
            on_refused(queue, message->_private, message->err);
        else
            on_stored(queue, message->_private);
    }
}

static void add_header(rd_kafka_headers_t *headers, const char *name, struct slice value)
{
    if (value.size > 0)
        rd_kafka_header_add(headers, name, -1, value.data, (ssize_t)value.size);
}

static void publish(struct kafka_queue *queue, struct hold *hold)
{
    rd_kafka_headers_t *headers = rd_kafka_headers_new(1);
    struct slice value = buf_slice(&hold->result);

    add_header(headers, "job_id", buf_slice(&hold->job_id));
    if (hold->owes_dead_letter) {
        add_header(headers, "reply_to", slice_of(hold->destination));
        add_header(headers, "position", hold->delivery.position);
        add_header(headers, "result", value);
        value = hold->omits_envelope ? SLICE("") : hold->delivery.envelope;
    }
    hold_move(hold, HOLD_PUBLISHING);

    rd_kafka_resp_err_t code = rd_kafka_producev(
        queue->producer->rk, RD_KAFKA_V_TOPIC(topic_of(queue, hold)),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(hold->job_id.data, hold->job_id.size),
        RD_KAFKA_V_VALUE((void *)value.data, value.size), RD_KAFKA_V_HEADERS(headers),
        RD_KAFKA_V_OPAQUE(hold), RD_KAFKA_V_END);

    if (!code)
        return;
    rd_kafka_headers_destroy(headers);
    on_refused(queue, hold, code);
}

void outbox_flush(struct kafka_queue *queue)
{
    if (!queue->hurried)
        return;
    timer_stop(queue->linger);
    while (queue->holds[HOLD_DUE])
        publish(queue, queue->holds[HOLD_DUE]);
    queue->hurried = false;
}
