/* The worker's half of a Redis queue, shared by its three files.
 *
 *   queue.c   opening, outages, tidying and closing
 *   take.c    all that brings jobs in, one command at a time, on the `reader` connection
 *   commit.c  all that changes a held job, one batch at a time, on the `writer` connection
 *
 * An entry's delivery count is one more than the runs begun. */
#pragma once

#include "base/log.h"
#include "net/redis.h"
#include "queues/queue.h"
#include "queues/redis/names.h"
#include "queues/redis/scripts.h"

#include <uthash.h>

/* The letters are commit.lua's. */
enum verb {
    VERB_HOLD = 'H',
    VERB_PARK = 'P',
    VERB_REQUEUE = 'Q',
    VERB_SETTLE = 'S',
    VERB_BURY = 'D',
};

/* A request that this worker holds. */
struct hold {
    struct delivery delivery;
    redisReply *entry; /* owns the delivery's bytes */
    struct entry_id id;
    UT_hash_handle hh;

    /* What Redis should be told next. */
    enum verb verb;
    unsigned attempts;
    bool owes_begun;
    struct reply reply;
    char *reply_bytes;

    bool in_batch;
    struct hold *prev, *next; /* in `commit.due`, if `prev` is set */
};

/* A hold as it was when its batch was made. A batch that is sent again must be the same. */
struct change {
    struct hold *hold;
    enum verb verb;
    unsigned attempts;
};

enum {
    BATCH_CHANGES = 512
};

struct commit {
    struct hold *due;
    struct change batch[BATCH_CHANGES];
    size_t batch_size; /* 0 if no batch awaits its answer */
    int64_t batch_number;
    bool hurried; /* what is due must go as soon as it can */
    struct deferred flush;
    struct timer *linger;
    struct timer *renew;
    struct timer *retry;
    struct log_limit complaints;
};

struct take {
    struct allowance allowed;
    size_t entry_bytes; /* what the next entries are expected to weigh */
    bool busy;          /* a command awaits its answer */
    bool reclaim_due;
    bool more_to_reclaim;
    int64_t steady_since_ms; /* by Redis's clock */
    struct deferred step;
    struct timer *tick;
};

enum phase {
    PHASE_STARTING,
    PHASE_FAILED,
    PHASE_SERVING,
    PHASE_CLOSING,
    PHASE_LEAVING,
};

enum outage {
    OUTAGE_NONE,
    OUTAGE_UNREACHABLE,
    OUTAGE_REFUSING_FOR_NOW,
    OUTAGE_REFUSING,
};

struct redis_queue {
    struct queue queue;
    struct loop *loop;
    const struct queue_config *config;
    char *consumer;
    char *receipt_key;
    int64_t lease_ms;
    int64_t reply_ttl_ms;
    int64_t redis_now_ms; /* Redis's clock at the last reclaim; 0 while it is out of reach */

    enum phase phase;
    struct redis *reader; /* NULL once closing has stopped it */
    struct redis *writer;
    struct hold *holds; /* by id */
    struct take take;
    struct commit commit;

    enum outage outage; /* the worst that has been reported since Redis was last well */
    struct timer *tidy;
    bool tidy_failed;
    struct timer *close_timer;
    struct deferred close_step;
};

static inline struct redis_queue *redis_queue_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct redis_queue, queue);
}

/* The id below which replies may be trimmed. */
static inline int64_t oldest_reply_ms(const struct redis_queue *queue)
{
    return MAX(queue->redis_now_ms - queue->reply_ttl_ms, 0);
}

/* Starts a script with the arguments of prelude.lua. `count` more must follow. `done` gets the queue. */
void redis_queue_eval(struct redis_queue *queue, struct redis *redis, enum script script, size_t count,
                      redis_callback *done);

/* Tells the owner, and frees the hold. */
void redis_queue_release(struct redis_queue *queue, struct hold *hold);

/* Lets closing go on, if it has begun. Call it when something that closing waits for has ended. */
void redis_queue_check_closing(struct redis_queue *queue);

void take_init(struct redis_queue *queue);
void take_free(struct redis_queue *queue);
void take_allow(struct queue *base, struct allowance allowance);
void take_resume(struct redis_queue *queue);
void take_forget_connection(struct redis_queue *queue);

void commit_init(struct redis_queue *queue);
void commit_free(struct redis_queue *queue);
void commit_begin(struct delivery *delivery, unsigned attempt, bool awaited);
void commit_settle(struct delivery *delivery, const struct reply *reply);
void commit_hand_back(struct delivery *delivery, struct slice job_id, unsigned attempts);

/* For a new connection: sends the unanswered batch again, and renews every lease. */
void commit_resume(struct redis_queue *queue);
void commit_forget_hold(struct redis_queue *queue, struct hold *hold);
