/* Membership of the consumer group.
 *
 * A rebalance takes all partitions away and deals them out again. Ledgers and running jobs are kept across
 * it, so a partition that comes back goes on where it was, even if its last commit failed. */
#include "queues/kafka/internal.h"

#include "base/clock.h"
#include "base/log.h"

enum {
    LOAD_MS = 2000,
    RELOAD_PAUSE_MS = 200,

    /* A worker that can run nothing for this long gives its partitions to those that can. */
    ABSENCE_US = 3000 * US_PER_MS,
};

struct loading {
    struct kafka_queue *queue;
    rd_kafka_topic_partition_list_t *partitions;
    rd_kafka_resp_err_t code;
};

static void drop_partition(struct kafka_queue *queue, struct partition *partition)
{
    partition_forget(partition);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot follow uthash's links
    HASH_DEL(queue->partitions, partition);
    free(partition);
}

void group_forget_partitions(struct kafka_queue *queue)
{
    while (queue->partitions)
        drop_partition(queue, queue->partitions);
}

static void adopt_partition(struct kafka_queue *queue, rd_kafka_topic_partition_t *item)
{
    struct ledger committed =
        ledger_decode(item->offset, (struct slice){item->metadata, item->metadata_size});
    struct partition *partition = partition_find(queue, item->partition);
    rd_kafka_queue_t *messages =
        rd_kafka_queue_get_partition(queue->consumer->rk, item->topic, item->partition);

    /* A topic's commits are deleted with it, and its successor uses the same offsets for other jobs. */
    if (partition && partition->on_record && item->offset < 0)
        partition_forget(partition);
    if (partition) {
        ledger_merge(&partition->ledger, &committed, hold_disown);
        partition->changed = partition->ledger.frontier >= 0;
    } else {
        partition = mem_alloc(sizeof(*partition));
        partition->number = item->partition;
        partition->ledger = committed;
        HASH_ADD(hh, queue->partitions, number, sizeof(partition->number), partition);
    }
    partition->on_record = item->offset >= 0;
    partition->next_offset = ledger_lowest(&partition->ledger);
    item->offset = partition->next_offset >= 0 ? partition->next_offset : RD_KAFKA_OFFSET_STORED;
    rd_kafka_queue_forward(messages, queue->fetched);
    rd_kafka_queue_destroy(messages);
}

static void assign(struct kafka_queue *queue, rd_kafka_topic_partition_list_t *list)
{
    struct partition *partition;
    struct partition *next;

    HASH_ITER(hh, queue->partitions, partition, next)
        if (!rd_kafka_topic_partition_list_find(list, queue->config->requests, partition->number))
            drop_partition(queue, partition);
    for (int i = 0; i < list->cnt; i++)
        adopt_partition(queue, &list->elems[i]);
    log_info("%s: serving %d partition%s of `%s`", queue->config->name, list->cnt, list->cnt == 1 ? "" : "s",
             queue->config->requests);
    kafka_take_reset(queue);
    rd_kafka_assign(queue->consumer->rk, list);
    queue->membership = GROUP_ASSIGNED;
    queue->commit_failed = false;
    offsets_hurry(queue);
}

/* Were such an attempt kept, it could not be told from the one that the next owner begins. */
static void withdraw_unrecorded_attempts(struct kafka_queue *queue)
{
    for (struct hold *hold; (hold = queue->holds[HOLD_AWAITING_COMMIT]);) {
        hold->entry->attempts--;
        hold_move(hold, HOLD_DROPPED);
    }
}

static void unassign(struct kafka_queue *queue)
{
    timer_stop(queue->grace);
    withdraw_unrecorded_attempts(queue);
    rd_kafka_assign(queue->consumer->rk, NULL);
    if (queue->membership != GROUP_OUT)
        queue->membership = GROUP_JOINING;
}

static void load(void *argument)
{
    struct loading *loading = argument;
    rd_kafka_topic_partition_list_t *list = loading->partitions;

    if (loading->code)
        uv_sleep(RELOAD_PAUSE_MS);
    loading->code = list->cnt > 0 ? rd_kafka_committed(loading->queue->consumer->rk, list, LOAD_MS) : 0;
    for (int i = 0; !loading->code && i < list->cnt; i++)
        loading->code = list->elems[i].err;
}

static void on_loaded(void *argument)
{
    struct loading *loading = argument;
    struct kafka_queue *queue = loading->queue;

    if (queue->phase == PHASE_SERVING && loading->code) {
        kafka_complain(queue->consumer, "cannot read the offsets of the group `%s`, and will keep trying: %s",
                       queue->config->group, rd_kafka_err2str(loading->code));
        kafka_offload(queue->consumer, load, on_loaded, loading);
        return;
    }
    if (queue->phase == PHASE_SERVING)
        assign(queue, loading->partitions);
    else
        unassign(queue);
    rd_kafka_topic_partition_list_destroy(loading->partitions);
    free(loading);
}

void group_lose(struct kafka_queue *queue)
{
    log_warning("%s: this worker lost its place in the group, and joins again", queue->config->name);
    queue->membership = GROUP_LOST;
    timer_stop(queue->grace);
}

/* librdkafka waits for rd_kafka_assign() after either event, and sends heartbeats meanwhile. */
void group_rebalance(struct kafka_queue *queue, rd_kafka_event_t *event)
{
    bool assigned = rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;

    kafka_queue_changed(queue);
    if (queue->membership == GROUP_OUT || queue->phase >= PHASE_LEAVING) {
        unassign(queue);
    } else if (assigned) {
        struct loading *loading = mem_alloc(sizeof(*loading));

        loading->queue = queue;
        loading->partitions = rd_kafka_topic_partition_list_copy(rd_kafka_event_topic_partition_list(event));
        queue->membership = GROUP_LOADING;
        kafka_offload(queue->consumer, load, on_loaded, loading);
    } else {
        queue->membership = GROUP_REVOKING;
        queue->commit_failed = false;
        timer_start(queue->grace, (uint64_t)(queue->config->drain_seconds * 1000));
        if (rd_kafka_assignment_lost(queue->consumer->rk))
            group_lose(queue);
        else if (holds_are_busy(queue))
            log_info("%s: the group is rebalancing, and waits up to %g s for this worker's calls",
                     queue->config->name, queue->config->drain_seconds);
        holds_move(queue, HOLD_RETURNED, HOLD_DROPPED);
        holds_move(queue, HOLD_TAKEN, HOLD_DROPPED);
    }
}

static void subscribe(struct kafka_queue *queue)
{
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);

    rd_kafka_topic_partition_list_add(topics, queue->config->requests, RD_KAFKA_PARTITION_UA);
    if (rd_kafka_subscribe(queue->consumer->rk, topics) == RD_KAFKA_RESP_ERR_NO_ERROR)
        queue->membership = GROUP_JOINING;
    rd_kafka_topic_partition_list_destroy(topics);
}

static void leave_if_idle(struct kafka_queue *queue)
{
    if (queue->idle_since_us == 0 || clock_now_us() - queue->idle_since_us < ABSENCE_US ||
        holds_are_busy(queue) || !offsets_are_settled(queue))
        return;
    log_info("%s: leaving the group while no job can be run", queue->config->name);
    queue->membership = GROUP_OUT;
    group_forget_partitions(queue);
    rd_kafka_unsubscribe(queue->consumer->rk);
}

static void finish_revoking(struct kafka_queue *queue)
{
    if (holds_are_busy(queue) && timer_is_set(queue->grace))
        return;
    if (offsets_are_settled(queue))
        unassign(queue);
    else
        queue->commit_due = true;
}

void group_advance(struct kafka_queue *queue)
{
    if (group_is_revoking(queue))
        finish_revoking(queue);
    else if (queue->phase == PHASE_SERVING && queue->membership == GROUP_OUT && queue->allowed.open)
        subscribe(queue);
    else if (queue->phase == PHASE_SERVING && queue->membership == GROUP_ASSIGNED)
        leave_if_idle(queue);
}
