/* Bringing jobs in. Messages wait in a librdkafka queue of their own, which stops the fetching when it is
 * full. So the group's events can be polled at any time, and no partition is ever paused. */
#include "queues/kafka/internal.h"

#include "base/log.h"

#include <inttypes.h>

enum {
    /* Going over what was finished before a rebalance can take long, and must not hold up the loop. */
    MESSAGES_PER_TURN = 4096,

    /* A job that killed its worker before any commit left no trace, and is among the first that the next
     * worker reads. Those start only once they are on record. */
    WARY_JOBS = 100,
};

static bool has_room(const struct kafka_queue *queue)
{
    return queue->phase == PHASE_SERVING && queue->membership == GROUP_ASSIGNED && queue->allowed.calls > 0 &&
           queue->allowed.bytes > 0;
}

static void offer(struct kafka_queue *queue, struct hold *hold)
{
    hold->delivery.attempts = hold->entry->attempts;
    hold->delivery.redelivered = hold->entry->attempts > 0 || queue->wary_jobs > 0;
    hold->delivery.unhurried = false;
    hold_move(hold, HOLD_TAKEN);
    queue->wary_jobs -= MIN(queue->wary_jobs, 1);
    queue->allowed.calls--;
    queue->allowed.bytes -= MIN(queue->allowed.bytes, hold->delivery.envelope.size);
    queue->queue.events->taken(queue->queue.context, &hold->delivery);
}

/* Returns false if the message must wait. */
static bool read_message(struct kafka_queue *queue, const rd_kafka_message_t *message)
{
    struct partition *partition = partition_find(queue, message->partition);

    if (message->err && message->err != RD_KAFKA_RESP_ERR__PARTITION_EOF)
        kafka_complain(queue->consumer, "cannot read `%s`: %s", queue->config->requests,
                       rd_kafka_message_errstr(message));
    if (message->err || !partition)
        return true;
    if (message->offset < partition->next_offset) {
        log_warning("%s: partition %d of `%s` went back from offset %" PRId64 " to %" PRId64,
                    queue->config->name, partition->number, queue->config->requests, partition->next_offset,
                    message->offset);
        partition_forget(partition);
    }
    if (!ledger_has_room(&partition->ledger, message->offset))
        return false;
    partition->next_offset = message->offset + 1;

    struct entry *entry = ledger_read(&partition->ledger, message->offset);

    if (entry && !entry->holder)
        offer(queue, hold_new(queue, message, partition, entry));
    return true;
}

void kafka_take(struct kafka_queue *queue)
{
    while (queue->holds[HOLD_RETURNED] && has_room(queue))
        offer(queue, queue->holds[HOLD_RETURNED]);
    for (int budget = MESSAGES_PER_TURN; has_room(queue); budget--) {
        if (budget == 0) {
            uv_async_send(&queue->consumer->wake);
            return;
        }
        if (!queue->next_up)
            queue->next_up = rd_kafka_consume_queue(queue->fetched, 0);
        if (!queue->next_up || !read_message(queue, queue->next_up))
            return;
        rd_kafka_message_destroy(queue->next_up);
        queue->next_up = NULL;
    }
}

void kafka_take_reset(struct kafka_queue *queue)
{
    if (queue->next_up)
        rd_kafka_message_destroy(queue->next_up);
    queue->next_up = NULL;
    queue->wary_jobs = WARY_JOBS;
}
