/* Publishing. A job's messages, dead letter, follow-up and reply go in that order, each once the broker has
 * confirmed what is before it. Then the job is finished. */
#include "queues/kafka/internal.h"

#include "base/log.h"
#include "queues/kafka/topics.h"
#include "wire/result.h"

enum {
    LINGER_MS = 40,
    RETRY_MS = 500,

    /* A producer never forgets a topic, and asks after each deleted one every second. */
    MOST_TEMPORARY_TOPICS = 100,
};

/* Kafka does not say what would fit, so a reply that it refuses is cut by this much at a time. */
static const double CUT = 0.7;

struct repair {
    struct kafka_queue *queue;
    rd_kafka_t *rk; /* the queue may have moved on to another */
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

static void address(struct kafka_queue *queue, struct hold *hold, struct slice job_id,
                    struct slice destination)
{
    buf_append(&hold->job_id, job_id);
    if (!config_is_topic_name(destination) && destination.size > 0)
        kafka_complain(queue->producer, "a reply goes to `%s`, because `%.*s` cannot be a topic's name",
                       queue->config->replies, SLICE_BRIEF(destination));
    else if (destination.size > 0 && !slice_equal(destination, slice_of(queue->config->replies)))
        hold->destination = mem_format("%.*s", SLICE_ARG(destination));
}

static void schedule(struct kafka_queue *queue, bool unhurried)
{
    if (!unhurried)
        outbox_hurry(queue);
    else if (!timer_is_set(queue->linger))
        timer_start(queue->linger, LINGER_MS);
}

void outbox_settle(struct delivery *delivery, const struct reply *reply)
{
    struct kafka_queue *queue = kafka_queue_of(delivery->queue);
    struct hold *hold = hold_of(delivery);

    address(queue, hold, reply->job_id, reply->destination);
    buf_append(&hold->result, reply->result);
    hold->is_output = reply->is_output;
    hold->owes_dead_letter = reply->dead;
    hold->owed_follow_up = reply->follow_up;
    hold->silent = reply->silent;
    hold_move(hold, hold->messages_under_way > 0 ? HOLD_BEHIND : HOLD_DUE);
    schedule(queue, delivery->unhurried);
}

void outbox_publish(struct delivery *delivery, const struct message *message)
{
    struct kafka_queue *queue = kafka_queue_of(delivery->queue);
    struct hold *hold = hold_new_outgoing(queue, SLICE(""));

    address(queue, hold, message->job_id, message->destination);
    buf_append(&hold->result, message->body);
    hold->kind = message->kind == MESSAGE_PENDING ? "pending" : "event";
    hold->sender = hold_of(delivery);
    hold->sender->unstored_bytes += message->body.size;
    if (hold->sender->messages_under_way > 0) {
        hold_move(hold, HOLD_BEHIND); /* or it would overtake one that has to be sent again */
        return;
    }
    hold->sender->messages_under_way++;
    schedule(queue, delivery->unhurried);
}

size_t outbox_backlog(const struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct hold, delivery)->unstored_bytes;
}

static void copy_envelope(struct delivery *delivery, UNUSED struct slice result, struct buf *envelope)
{
    buf_append(envelope, delivery->envelope);
}

/* An addition is a follow-up to nothing. */
void outbox_add(struct queue *base, struct addition *addition, struct slice job_id, struct slice envelope)
{
    struct kafka_queue *queue = kafka_queue_of(base);
    struct hold *hold = hold_new_outgoing(queue, envelope);

    buf_append(&hold->job_id, job_id);
    hold->owed_follow_up = copy_envelope;
    hold->silent = true;
    hold->addition = addition;
    outbox_hurry(queue);
}

static const char *topic_of(const struct kafka_queue *queue, const struct hold *hold)
{
    if (hold->owes_dead_letter)
        return queue->config->dead;
    if (hold->owed_follow_up)
        return queue->config->requests;
    return hold->destination ? hold->destination : queue->config->replies;
}

static struct slice value_of(const struct hold *hold)
{
    return buf_slice(hold->shortened.size > 0 ? &hold->shortened : &hold->result);
}

static void send_again(struct kafka_queue *queue, struct hold *hold)
{
    hold_move(hold, HOLD_DUE);
    outbox_hurry(queue);
}

static bool has_other_way(const struct hold *hold)
{
    return hold->destination && !hold->owes_dead_letter && !hold->owed_follow_up;
}

static void fall_back(struct kafka_queue *queue, struct hold *hold, const char *reason)
{
    kafka_complain(queue->producer, "a reply goes to `%s`, because its `reply_to` `%s` is unusable: %s",
                   queue->config->replies, hold->destination, reason);
    free(hold->destination);
    hold->destination = NULL;
    buf_free(&hold->shortened);
    send_again(queue, hold);
}

static void make_topic(void *argument)
{
    struct repair *repair = argument;

    /* Its caller has gone, and nobody would delete it again. */
    if (topic_is_temporary(repair->topic, repair->queue->config->replies))
        topic_find(repair->rk, repair->topic, &repair->failure);
    else
        topic_ensure(repair->rk, repair->topic, repair->partitions, &repair->failure);
}

static void on_repaired(void *argument)
{
    AUTO_FREE struct repair *repair = argument;
    AUTO_FREE char *topic = repair->topic;
    struct kafka_queue *queue = repair->queue;
    struct hold *hold;
    struct hold *next;
    bool is_stuck = false;

    queue->repairing = false;
    if (queue->phase >= PHASE_LEAVING)
        return;
    DL_FOREACH_SAFE(queue->holds[HOLD_DELAYED], hold, next) {
        if (!repair->failure.kind || strcmp(topic_of(queue, hold), topic) != 0)
            continue;
        if (repair->failure.kind != ERROR_UNAVAILABLE && has_other_way(hold))
            fall_back(queue, hold, repair->failure.message);
        else
            is_stuck = true;
    }
    if (is_stuck)
        kafka_complain(queue->producer, "%s", repair->failure.message);
    timer_start(queue->retry, is_stuck ? RETRY_MS : 0);
}

static void repair_topic(struct kafka_queue *queue, const char *topic)
{
    if (queue->repairing)
        return;

    struct repair *repair = mem_alloc(sizeof(*repair));

    repair->queue = queue;
    repair->rk = queue->producer->rk;
    repair->topic = mem_strdup(topic);
    repair->partitions = topic == queue->config->replies || topic == queue->config->requests
                             ? (int)queue->config->partitions
                             : 1;
    queue->repairing = true;
    timer_stop(queue->retry);
    kafka_offload(queue->producer, make_topic, on_repaired, repair);
}

static bool shorten_result(const struct kafka_queue *queue, struct hold *hold)
{
    struct slice value = value_of(hold);
    struct buf shorter = {0};

    if (hold->is_output)
        result_cut(&shorter, value, (size_t)((double)value.size * CUT));
    if (shorter.size == 0 || shorter.size >= value.size) {
        struct error err;

        error_set(&err, ERROR_TOO_LARGE,
                  "the result is too large for the topic `%s`: raise its `max.message.bytes`",
                  topic_of(queue, hold));
        buf_clear(&shorter);
        result_refuse(&shorter, value, &err);
    }
    if (shorter.size >= value.size) {
        buf_free(&shorter);
        return false;
    }
    buf_free(&hold->shortened);
    hold->shortened = shorter;
    return true;
}

/* Returns false if there is nothing more to take out. */
static bool make_smaller(const struct kafka_queue *queue, struct hold *hold)
{
    if (hold->owes_dead_letter && !hold->omits_envelope) {
        hold->omits_envelope = true;
        return true;
    }
    if (hold->job_id.size > ENVELOPE_MAX_NAME_BYTES && hold->job_id.size > value_of(hold).size) {
        buf_truncate(&hold->job_id, ENVELOPE_MAX_NAME_BYTES);
        return true;
    }
    return !hold->owes_dead_letter && !hold->silent && !hold->kind && shorten_result(queue, hold);
}

static bool is_missing(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART || code == RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC ||
           code == RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION;
}

static bool blames_topic(rd_kafka_resp_err_t code)
{
    return kafka_is_too_large(code) || code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
           code == RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION || code == RD_KAFKA_RESP_ERR_INVALID_RECORD ||
           code == RD_KAFKA_RESP_ERR_POLICY_VIOLATION;
}

static void delay(struct kafka_queue *queue, struct hold *hold, rd_kafka_resp_err_t code)
{
    hold_move(hold, HOLD_DELAYED);
    if (is_missing(code))
        repair_topic(queue, topic_of(queue, hold));
    else
        kafka_complain(queue->producer, "cannot write to `%s`, and will keep trying: %s",
                       topic_of(queue, hold), rd_kafka_err2str(code));
    if (!queue->repairing && !timer_is_set(queue->retry))
        timer_start(queue->retry, RETRY_MS);
}

/* For a message or an addition, which no job's result depends on. */
static void give_up(struct kafka_queue *queue, struct hold *hold, rd_kafka_resp_err_t code)
{
    struct error err;

    error_set(&err, kafka_is_too_large(code) ? ERROR_TOO_LARGE : ERROR_SYSTEM, "cannot write to `%s`: %s",
              topic_of(queue, hold), rd_kafka_err2str(code));
    kafka_complain(queue->producer, "%s", err.message);
    hold_end_addition(hold, &err);
    hold_release(hold);
}

static void on_refused(struct kafka_queue *queue, struct hold *hold, rd_kafka_resp_err_t code,
                       size_t batch_count)
{
    if (kafka_is_too_large(code) && batch_count > 1)
        hold_move(hold, HOLD_CROWDED);
    else if (kafka_is_too_large(code) && make_smaller(queue, hold))
        send_again(queue, hold);
    else if (blames_topic(code) && has_other_way(hold))
        fall_back(queue, hold, rd_kafka_err2str(code));
    else if (blames_topic(code) && (hold->kind || hold->addition))
        give_up(queue, hold, code);
    else
        delay(queue, hold, code);
}

static void finish(struct kafka_queue *queue, struct hold *hold)
{
    if (hold->entry) {
        ledger_finish(&hold->partition->ledger, hold->entry);
        offsets_note_finished(queue, hold->partition);
        hold->entry = NULL;
    }
    hold_end_addition(hold, NULL);
    hold_release(hold);
}

static void on_stored(struct kafka_queue *queue, struct hold *hold)
{
    if (hold->owes_dead_letter) {
        hold->owes_dead_letter = false;
        send_again(queue, hold);
    } else if (hold->owed_follow_up) {
        hold->owed_follow_up = NULL;
        send_again(queue, hold);
    } else {
        finish(queue, hold);
    }
}

void outbox_report(struct kafka_queue *queue, rd_kafka_event_t *event)
{
    size_t batch_count = rd_kafka_event_message_count(event);

    for (const rd_kafka_message_t *message; (message = rd_kafka_event_message_next(event));) {
        if (message->err)
            on_refused(queue, message->_private, message->err, batch_count);
        else if (kafka_is_stored(message))
            on_stored(queue, message->_private);
        else
            send_again(queue, message->_private);
    }
}

static void add_header(rd_kafka_headers_t *headers, const char *name, struct slice value)
{
    if (value.size > 0)
        rd_kafka_header_add(headers, name, -1, value.data, (ssize_t)value.size);
}

static void meet_topic(struct kafka_queue *queue, const char *topic)
{
    topic_introduce(queue->producer->rk, topic);
    if (topic_is_temporary(topic, queue->config->replies) &&
        queue->temporary_topics.count < MOST_TEMPORARY_TOPICS &&
        !strlist_has(&queue->temporary_topics, topic))
        strlist_add(&queue->temporary_topics, topic);
}

static void publish(struct kafka_queue *queue, struct hold *hold, enum hold_state state)
{
    if (hold->silent && !hold->owes_dead_letter && !hold->owed_follow_up) {
        finish(queue, hold);
        return;
    }

    rd_kafka_headers_t *headers = rd_kafka_headers_new(1);
    struct slice value = value_of(hold);
    AUTO_BUF struct buf follow_up = {0};

    add_header(headers, "job_id", buf_slice(&hold->job_id));
    if (hold->owes_dead_letter) {
        add_header(headers, "reply_to", slice_of(hold->destination));
        add_header(headers, "position", hold->delivery.position);
        add_header(headers, "result", value);
        value = hold->omits_envelope ? SLICE("") : hold->delivery.envelope;
    } else if (hold->owed_follow_up) {
        hold->owed_follow_up(&hold->delivery, value, &follow_up);
        value = buf_slice(&follow_up);
    } else if (hold->kind) {
        add_header(headers, hold->kind, SLICE("1"));
    }
    hold_move(hold, state);
    if (hold->destination)
        meet_topic(queue, hold->destination);

    rd_kafka_resp_err_t code = rd_kafka_producev(
        queue->producer->rk, RD_KAFKA_V_TOPIC(topic_of(queue, hold)),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(hold->job_id.data, hold->job_id.size),
        RD_KAFKA_V_VALUE((void *)value.data, value.size), RD_KAFKA_V_HEADERS(headers),
        RD_KAFKA_V_OPAQUE(hold), RD_KAFKA_V_END);

    if (!code)
        return;
    rd_kafka_headers_destroy(headers);
    on_refused(queue, hold, code, 1);
}

bool outbox_is_out_of_step(const struct kafka_queue *queue)
{
    rd_kafka_resp_err_t code = rd_kafka_fatal_error(queue->producer->rk, NULL, 0);

    return code == RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER ||
           code == RD_KAFKA_RESP_ERR_UNKNOWN_PRODUCER_ID;
}

bool outbox_wants_producer(const struct kafka_queue *queue)
{
    bool is_idle = true;

    /* Every unsent reply counts: a new producer would have to find out afresh what is wrong with its topic.
     */
    for (int state = HOLD_DUE; state <= HOLD_DELAYED; state++)
        is_idle &= !queue->holds[state];
    return outbox_is_out_of_step(queue) ||
           (is_idle && queue->temporary_topics.count >= MOST_TEMPORARY_TOPICS);
}

void outbox_restart(struct kafka_queue *queue)
{
    strlist_free(&queue->temporary_topics);
    topic_introduce(queue->producer->rk, queue->config->replies);
    holds_move(queue, HOLD_PUBLISHING, HOLD_DUE);
    holds_move(queue, HOLD_PUBLISHING_ALONE, HOLD_DUE);
    outbox_retry(queue);
}

void outbox_flush(struct kafka_queue *queue)
{
    while (queue->holds[HOLD_CROWDED] && !queue->holds[HOLD_PUBLISHING_ALONE])
        publish(queue, queue->holds[HOLD_CROWDED], HOLD_PUBLISHING_ALONE);
    if (!queue->hurried)
        return;
    timer_stop(queue->linger);
    while (queue->holds[HOLD_DUE])
        publish(queue, queue->holds[HOLD_DUE], HOLD_PUBLISHING);
    queue->hurried = false;
}
