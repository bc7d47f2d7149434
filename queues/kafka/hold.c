/* The requests that this worker holds, and their tie to the ledgers. */
#include "queues/kafka/internal.h"

#include "base/clock.h"

/* A message shares the memory of all that were fetched with it, so a job that may be slow gets a copy. */
struct hold *hold_new(struct kafka_queue *queue, const rd_kafka_message_t *message,
                      struct partition *partition, struct entry *entry)
{
    struct slice envelope = {message->payload, message->payload ? message->len : 0};
    struct slice job_id = kafka_header(message, "job_id");
    struct slice reply_to = kafka_header(message, "reply_to");
    int64_t sent_ms = rd_kafka_message_timestamp(message, NULL);
    AUTO_BUF struct buf position = {0};

    buf_printf(&position, "%s:%d:%lld", queue->config->requests, message->partition,
               (long long)message->offset);

    struct hold *hold =
        mem_alloc(sizeof(*hold) + envelope.size + job_id.size + reply_to.size + position.size);
    char *at = hold->text;

    hold->delivery.queue = &queue->queue;
    hold->delivery.envelope = slice_copy(&at, envelope);
    hold->delivery.job_id = slice_copy(&at, job_id);
    hold->delivery.reply_to = slice_copy(&at, reply_to);
    hold->delivery.position = slice_copy(&at, buf_slice(&position));
    hold->delivery.enqueued_wall_us =
        sent_ms > 0 && sent_ms < INT64_MAX / 2 / US_PER_MS ? (sent_ms + 1) * US_PER_MS : 0;
    hold->partition = partition;
    hold->entry = entry;
    entry->holder = hold;
    DL_APPEND(queue->holds[HOLD_RETURNED], hold);
    return hold;
}

struct hold *hold_new_outgoing(struct kafka_queue *queue, struct slice envelope)
{
    struct hold *hold = mem_alloc(sizeof(*hold) + envelope.size);
    char *at = hold->text;

    hold->delivery.queue = &queue->queue;
    hold->delivery.envelope = slice_copy(&at, envelope);
    hold->state = HOLD_DUE;
    DL_APPEND(queue->holds[HOLD_DUE], hold);
    return hold;
}

void hold_move(struct hold *hold, enum hold_state state)
{
    struct kafka_queue *queue = kafka_queue_of(hold->delivery.queue);

    DL_DELETE(queue->holds[hold->state], hold);
    hold->state = state;
    DL_APPEND(queue->holds[state], hold);
    kafka_queue_changed(queue);
}

void holds_move(struct kafka_queue *queue, enum hold_state from, enum hold_state to)
{
    while (queue->holds[from])
        hold_move(queue->holds[from], to);
}

void hold_end_addition(struct hold *hold, const struct error *err)
{
    struct addition *addition = hold->addition;

    hold->addition = NULL;
    if (addition)
        addition->done(addition, err);
}

static void abandon_addition(const struct kafka_queue *queue, struct hold *hold)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "%s did not answer before the worker stopped", queue->config->name);
    hold_end_addition(hold, &err);
}

/* Sends the messages that have waited, or with none, the reply if that has. */
static void send_what_is_behind(struct kafka_queue *queue, struct hold *sender)
{
    struct hold *message;
    struct hold *next;

    DL_FOREACH_SAFE(queue->holds[HOLD_BEHIND], message, next) {
        if (message->sender == sender) {
            hold_move(message, HOLD_DUE);
            sender->messages_under_way++;
        }
    }
    if (sender->messages_under_way == 0 && sender->state == HOLD_BEHIND)
        hold_move(sender, HOLD_DUE);
    outbox_hurry(queue);
}

static void end_message(struct kafka_queue *queue, const struct hold *message)
{
    struct hold *sender = message->sender;

    sender->unstored_bytes -= message->result.size;
    if (message->state != HOLD_BEHIND && --sender->messages_under_way == 0)
        send_what_is_behind(queue, sender);
}

static void orphan_messages(struct kafka_queue *queue, const struct hold *sender)
{
    struct hold *message;
    struct hold *next;

    for (int state = HOLD_DUE; state <= HOLD_DELAYED; state++)
        DL_FOREACH_SAFE(queue->holds[state], message, next) {
            if (message->sender != sender)
                continue;
            message->sender = NULL;
            if (state == HOLD_BEHIND)
                hold_move(message, HOLD_DROPPED);
        }
}

void hold_release(struct hold *hold)
{
    struct kafka_queue *queue = kafka_queue_of(hold->delivery.queue);

    if (hold->entry)
        hold->entry->holder = NULL;
    DL_DELETE(queue->holds[hold->state], hold);
    if (hold->messages_under_way > 0)
        orphan_messages(queue, hold);
    if (hold->sender)
        end_message(queue, hold);
    if (hold->addition)
        abandon_addition(queue, hold);
    if (hold->delivery.owner)
        queue->queue.events->released(queue->queue.context, &hold->delivery);
    buf_free(&hold->job_id);
    buf_free(&hold->result);
    buf_free(&hold->shortened);
    free(hold->destination);
    free(hold);
    kafka_queue_changed(queue);
}

void hold_disown(void *holder)
{
    struct hold *hold = holder;

    hold->entry->holder = NULL;
    hold->entry = NULL;
    hold->partition = NULL;
    if (hold->state < HOLD_DUE || hold->state > HOLD_DELAYED)
        hold_move(hold, HOLD_DROPPED);
}

bool holds_are_busy(const struct kafka_queue *queue)
{
    for (int state = HOLD_BEGUN; state <= HOLD_DELAYED; state++)
        if (queue->holds[state])
            return true;
    return false;
}

void partition_forget(struct partition *partition)
{
    struct entry *entry;

    DL_FOREACH(partition->ledger.entries, entry)
        if (entry->holder)
            hold_disown(entry->holder);
    ledger_free(&partition->ledger);
    partition->changed = false;
}

struct partition *partition_find(const struct kafka_queue *queue, int32_t number)
{
    struct partition *partition;

    HASH_FIND(hh, queue->partitions, &number, sizeof(number), partition);
    return partition;
}
