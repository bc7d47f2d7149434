/* The worker's half of a Redis queue, shared by its files.
 *
 *   queue.c   opening, outages, tidying and closing
 *   take.c    all that brings jobs in, one command at a time, on the `reader` connection
 *   commit.c  all that changes a held job, one batch at a time, on the `writer` connection
 *   repeat.c  storing replies again for callers who listen late, on the `writer` too
 *   add.c     new requests, likewise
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
    VERB_BURY_SILENTLY = 'B',
    VERB_PUBLISH = 'M', /* of a change, never of a hold */
};

/* A message that Redis has not confirmed. */
struct letter {
    struct message message;
    struct letter *prev, *next;
    char text[]; /* what the message's slices point into */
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
    struct buf follow_up;
    struct letter *letters; /* which go first */
    size_t letter_bytes;
    struct repeat *repeat; /* of its `pending`, while that goes on */

    bool in_batch;
    bool was_refused;         /* new letters wait for the next try */
    struct hold *prev, *next; /* in `commit.due`, if `prev` is set */
};

/* A hold as it was when its batch was made. A batch that is sent again must be the same. */
struct change {
    struct hold *hold;
    enum verb verb;
    unsigned attempts;
    struct letter *letter; /* for VERB_PUBLISH */
};

enum {
    BATCH_CHANGES = 512,
    REPEAT_STEPS = 6,
};

struct commit {
    struct hold *due;
    size_t due_count;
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

struct repeats {
    struct repeat *waiting[REPEAT_STEPS]; /* for each step of the schedule, soonest first */
    size_t bytes;
    int64_t last_call_us; /* when closing ends them all; 0 until then */
    struct timer *timer;
};

struct additions {
    struct addition *sent;
    struct addition *refused; /* and their owners are yet to be told */
    struct deferred tell;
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
    struct repeats repeats;
    struct additions additions;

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
void commit_publish(struct delivery *delivery, const struct message *message);
size_t commit_backlog(const struct delivery *delivery);
void commit_settle(struct delivery *delivery, const struct reply *reply);
void commit_hand_back(struct delivery *delivery, struct slice job_id, unsigned attempts);

/* For a new connection: sends the unanswered batch again, and renews every lease. */
void commit_resume(struct redis_queue *queue);
void commit_free_hold(struct redis_queue *queue, struct hold *hold);

void repeats_init(struct redis_queue *queue);
void repeats_free(struct redis_queue *queue);

/* Each is for something that has just been stored in `replies`. */
void repeat_reply(struct redis_queue *queue, const struct hold *hold);
void repeat_pending(struct redis_queue *queue, struct hold *hold, const struct message *pending);

void repeat_stop_pending(struct redis_queue *queue, struct hold *hold);

/* Cuts the schedule short, so that closing need not wait for long. */
void repeats_wind_up(struct redis_queue *queue);

void additions_init(struct redis_queue *queue);
void additions_free(struct redis_queue *queue);
void additions_add(struct queue *base, struct addition *addition, struct slice job_id, struct slice envelope);
void additions_forget_connection(struct redis_queue *queue);
