/* Committing the ledgers, one commit at a time. */
#include "queues/kafka/internal.h"

enum {
    /* A commit waits for this long, or for this many jobs to finish. Those run again after a crash. */
    DELAY_MS = 100,
    DELAY_JOBS = 16,

    RETRY_MS = 250,
};

void offsets_note(struct kafka_queue *queue, struct partition *partition)
{
    partition->changed = true;
    if (!timer_is_set(queue->commit_delay))
        timer_start(queue->commit_delay, DELAY_MS);
}

void offsets_note_finished(struct kafka_queue *queue, struct partition *partition)
{
    offsets_note(queue, partition);
    if (++queue->unrecorded_jobs == DELAY_JOBS)
        offsets_hurry(queue);
}

void offsets_hurry(void *context)
{
    struct kafka_queue *queue = context;

    queue->commit_due = true;
    kafka_queue_changed(queue);
}

static bool may_commit(const struct kafka_queue *queue)
{
    return queue->membership == GROUP_ASSIGNED || queue->membership == GROUP_REVOKING;
}

static bool any_changed(const struct kafka_queue *queue)
{
    for (const struct partition *partition = queue->partitions; partition; partition = partition->hh.next)
        if (partition->changed)
            return true;
    return false;
}

bool offsets_are_settled(const struct kafka_queue *queue)
{
    return !queue->committing && (!may_commit(queue) || queue->commit_failed || !any_changed(queue));
}

static void add_partition(rd_kafka_topic_partition_list_t *list, const char *topic,
                          struct partition *partition)
{
    rd_kafka_topic_partition_t *item = rd_kafka_topic_partition_list_add(list, topic, partition->number);
    struct buf metadata = {0};

    item->offset = ledger_encode(&partition->ledger, &metadata);
    item->metadata_size = metadata.size;
    item->metadata = buf_release(&metadata);
    partition->changed = false;
    partition->in_commit = true;
}

static void conclude(struct kafka_queue *queue, rd_kafka_resp_err_t code)
{
    queue->committing = false;
    queue->commit_failed = code;
    for (struct partition *partition = queue->partitions; partition; partition = partition->hh.next) {
        partition->changed |= partition->in_commit && code;
        partition->on_record |= partition->in_commit && !code;
        partition->in_commit = false;
    }

    /* In a rebalance librdkafka has no event for this. */
    if (queue->membership == GROUP_REVOKING &&
        (code == RD_KAFKA_RESP_ERR_UNKNOWN_MEMBER_ID || code == RD_KAFKA_RESP_ERR_ILLEGAL_GENERATION))
        group_lose(queue);
    kafka_queue_changed(queue);
    if (code) {
        if (code != RD_KAFKA_RESP_ERR_REBALANCE_IN_PROGRESS)
            kafka_complain(queue->consumer, "cannot commit, and will keep trying: %s",
                           rd_kafka_err2str(code));
        holds_move(queue, HOLD_IN_COMMIT, HOLD_AWAITING_COMMIT);
        queue->commit_due = false;
        timer_start(queue->commit_delay, RETRY_MS);
    }
    for (struct hold *hold; (hold = queue->holds[HOLD_IN_COMMIT]);) {
        hold_move(hold, HOLD_BEGUN);
        queue->queue.events->begun(queue->queue.context, &hold->delivery);
    }
}

void offsets_commit(struct kafka_queue *queue)
{
    if (!queue->commit_due || queue->committing || !may_commit(queue))
        return;
    queue->commit_due = false;
    timer_stop(queue->commit_delay);
    if (!any_changed(queue))
        return;

    rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(1);

    for (struct partition *partition = queue->partitions; partition; partition = partition->hh.next)
        if (partition->changed)
            add_partition(list, queue->config->requests, partition);
    holds_move(queue, HOLD_AWAITING_COMMIT, HOLD_IN_COMMIT);
    queue->committing = true;
    queue->unrecorded_jobs = 0;

    rd_kafka_resp_err_t code =
        rd_kafka_commit_queue(queue->consumer->rk, list, queue->consumer->inbox, NULL, NULL);

    rd_kafka_topic_partition_list_destroy(list);
    if (code)
        conclude(queue, code);
}

void offsets_answered(struct kafka_queue *queue, rd_kafka_event_t *event)
{
    const rd_kafka_topic_partition_list_t *list = rd_kafka_event_topic_partition_list(event);
    rd_kafka_resp_err_t code = rd_kafka_event_error(event);

    for (int i = 0; !code && list && i < list->cnt; i++)
        code = list->elems[i].err;
    conclude(queue, code);
}
