/* What the Kafka queue's files share: queue.c starts and stops it, group.c follows the group's rebalances,
 * take.c brings jobs in, hold.c keeps them, outbox.c publishes their replies, offsets.c commits the
 * ledgers, and health.c measures the backlog. */
#pragma once

#include "queues/kafka/handle.h"
#include "queues/kafka/ledger.h"
#include "queues/kafka/open.h"

#include <uthash.h>
#include <utlist.h>

/* A partition that is ours, or was until the rebalance that is under way. */
struct partition {
    int32_t number;
    struct ledger ledger;
    int64_t next_offset; /* reading never goes below this, unless the log has been cut back */
    bool changed;        /* since it was last put in a commit */
    bool in_commit;
    bool on_record; /* the group is known to have had a commit for it */
    UT_hash_handle hh;
};

enum hold_state {
    HOLD_RETURNED, /* handed back: it is offered again when there is room */
    HOLD_TAKEN,
    HOLD_BEGUN,
    HOLD_AWAITING_COMMIT, /* `begun` is owed, once a commit has been made and answered */
    HOLD_IN_COMMIT,
    HOLD_DUE,    /* settled, and to be published */
    HOLD_BEHIND, /* a reply or a message, which waits for its job's earlier messages */
    HOLD_PUBLISHING,
    HOLD_CROWDED, /* its batch was too large, which may be its neighbours' fault */
    HOLD_PUBLISHING_ALONE,
    HOLD_DELAYED,     /* publishing failed, and is tried again */
    HOLD_HANDED_BACK, /* and the owner is yet to be told */
    HOLD_DROPPED,     /* likewise, but its job is no longer ours */
    HOLD_STATE_COUNT,
};

/* A request that this worker holds. A message or an addition passes through the outbox as a hold too, with
 * neither an owner nor an entry. */
struct hold {
    struct delivery delivery;
    enum hold_state state;
    struct partition *partition; /* these two are NULL once the job is no longer ours */
    struct entry *entry;

    /* Once it is settled */
    struct buf job_id;
    struct buf result;
    struct buf shortened; /* sent instead, once the topic has refused `result` */
    char *destination;    /* NULL for `replies` */
    bool is_output;
    bool owes_dead_letter;
    bool omits_envelope; /* which is too large for `dead` */
    follow_up_writer *owed_follow_up;
    bool silent;
    size_t unstored_bytes;     /* of its messages */
    size_t messages_under_way; /* those that are not BEHIND */

    /* Of a message */
    const char *kind;    /* the header that marks it */
    struct hold *sender; /* NULL once that is gone */

    struct addition *addition; /* until its owner has been told */

    struct hold *prev, *next; /* among those in the same state */
    char text[];              /* what the delivery's slices point into */
};

enum membership {
    GROUP_OUT,
    GROUP_JOINING,
    GROUP_LOADING, /* partitions are assigned, and their ledgers are being fetched */
    GROUP_ASSIGNED,
    GROUP_REVOKING, /* running jobs have their grace, and then the ledgers are committed */
    GROUP_LOST,     /* likewise revoking, but the partitions may have other owners already */
};

enum phase {
    PHASE_STARTING,
    PHASE_FAILED,
    PHASE_SERVING,
    PHASE_CLOSING, /* publishing and committing what is left */
    PHASE_LEAVING, /* the group */
    PHASE_CLOSED,  /* but for the handles */
};

struct dead_count {
    int64_t letters;
    int64_t offset_sum; /* of the starts and ends of the topic's partitions, when they were counted */
};

struct kafka_queue {
    struct queue queue;
    struct loop *loop;
    const struct queue_config *config;
    struct kafka *producer;
    struct kafka *consumer;
    size_t open_handles;
    enum phase phase;
    struct error setup_failure; /* the other thread's, while the topics are being made */
    struct timer *deadline;     /* of a phase */
    struct deferred advance;

    struct hold *holds[HOLD_STATE_COUNT];
    struct partition *partitions;

    /* group.c */
    enum membership membership;
    struct timer *grace;
    int64_t idle_since_us; /* when the worker became unable to run jobs; 0 while it is able */

    /* take.c */
    struct allowance allowed;
    rd_kafka_queue_t *fetched;   /* all partitions' messages, apart from the group's events */
    rd_kafka_message_t *next_up; /* taken from there, and waiting for room in its ledger */
    size_t wary_jobs;            /* how many more are treated as having been held before */

    /* outbox.c */
    bool hurried;
    bool repairing;                  /* a missing topic is being made */
    struct strlist temporary_topics; /* those that this producer has met */
    struct timer *linger;
    struct timer *retry;

    /* offsets.c */
    size_t unrecorded_jobs; /* finished since the last commit was made */
    bool committing;
    bool commit_due;
    bool commit_failed; /* the last one did */
    struct timer *commit_delay;

    /* health.c */
    struct timer *survey;
    struct dead_count dead_count;
    int silences; /* surveys in a row that no broker answered */
};

static inline struct kafka_queue *kafka_queue_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct kafka_queue, queue);
}

static inline struct hold *hold_of(struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct hold, delivery);
}

/* Whether librdkafka is waiting to be told that the partitions can go. */
static inline bool group_is_revoking(const struct kafka_queue *queue)
{
    return queue->membership == GROUP_REVOKING || queue->membership == GROUP_LOST;
}

/* queue.c */
void kafka_queue_changed(void *context);

/* hold.c */
struct hold *hold_new(struct kafka_queue *queue, const rd_kafka_message_t *message,
                      struct partition *partition, struct entry *entry);
struct hold *hold_new_outgoing(struct kafka_queue *queue, struct slice envelope);
void hold_move(struct hold *hold, enum hold_state state);
void holds_move(struct kafka_queue *queue, enum hold_state from, enum hold_state to);

/* Tells the owner, if it has the job, and frees the hold. Its entry stays unfinished. */
void hold_release(struct hold *hold);

/* Tells the owner of an addition, if the hold is one. */
void hold_end_addition(struct hold *hold, const struct error *err);

/* The job is no longer ours. A reply that it already has is still published. */
void hold_disown(void *holder);

/* Whether any job is begun, and its reply not yet stored. */
bool holds_are_busy(const struct kafka_queue *queue);

/* Disowns the partition's jobs, and leaves it knowing nothing. */
void partition_forget(struct partition *partition);
struct partition *partition_find(const struct kafka_queue *queue, int32_t number);

/* group.c */
void group_rebalance(struct kafka_queue *queue, rd_kafka_event_t *event);

/* The broker no longer counts this worker as a member. */
void group_lose(struct kafka_queue *queue);
void group_advance(struct kafka_queue *queue);
void group_forget_partitions(struct kafka_queue *queue);

/* health.c */
void health_survey(void *context);

/* take.c */
void kafka_take(struct kafka_queue *queue);
void kafka_take_reset(struct kafka_queue *queue);

/* outbox.c */
void outbox_settle(struct delivery *delivery, const struct reply *reply);
size_t outbox_backlog(const struct delivery *delivery);
void outbox_publish(struct delivery *delivery, const struct message *message);
void outbox_add(struct queue *base, struct addition *addition, struct slice job_id, struct slice envelope);
void outbox_flush(struct kafka_queue *queue);
void outbox_report(struct kafka_queue *queue, rd_kafka_event_t *event);
void outbox_hurry(void *context);
void outbox_retry(void *queue);

/* Whether a fatal error of the producer is one that a new producer would not have. */
bool outbox_is_out_of_step(const struct kafka_queue *queue);

/* Whether it is time for a new producer; and, once there is one, to send again what the old one had. */
bool outbox_wants_producer(const struct kafka_queue *queue);
void outbox_restart(struct kafka_queue *queue);

/* offsets.c */
void offsets_note(struct kafka_queue *queue, struct partition *partition);
void offsets_note_finished(struct kafka_queue *queue, struct partition *partition);
void offsets_hurry(void *context);
void offsets_commit(struct kafka_queue *queue);
void offsets_answered(struct kafka_queue *queue, rd_kafka_event_t *event);

/* Whether there is nothing more to record, or no way to. */
bool offsets_are_settled(const struct kafka_queue *queue);
