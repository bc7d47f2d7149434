/* What the worker's files share: worker.c starts and stops it, intake.c decides how much to take from each
 * queue, lanes.c which job goes next, the job*.c files see one job through, and callback.c one with a
 * webhook. */
#pragma once

#include "base/clock.h"
#include "base/log.h"
#include "sandbox/pool.h"
#include "sandbox/tool.h"
#include "worker/cancel.h"
#include "worker/errand.h"
#include "worker/forward.h"
#include "worker/idempotency.h"
#include "worker/live.h"
#include "worker/session.h"
#include "worker/stats.h"
#include "worker/status.h"
#include "worker/venue.h"
#include "worker/webhook.h"
#include "worker/worker.h"

#include <utlist.h>

/*  taken -> LINED_UP <-> TICKETED -> BEGINNING -> RUNNING -> DELIVERING -> released
 *
 * A job with an idempotency key is CLAIMING before anything else.
 * A job in a session is ASKING first, and then goes on as above or is AWAY at the session's owner.
 * A job whose sandbox dies is lined up again. It can go to DELIVERING from any state, with a refusal or to
 * be handed back, and it is released in any state if its lease is lost. */
enum job_state {
    JOB_TAKEN,
    JOB_CLAIMING,  /* waiting for its idempotency key, or for the result of the job that has it */
    JOB_ASKING,    /* waiting to hear who has its session, or for a slot there */
    JOB_AWAY,      /* on an errand */
    JOB_LINED_UP,  /* waiting for its turn, in its rule's lane */
    JOB_TICKETED,  /* waiting for a sandbox, in the pool */
    JOB_BEGINNING, /* holding a slot while the broker records the attempt */
    JOB_RUNNING,
    JOB_DELIVERING,
    JOB_STATE_COUNT,
};

struct job {
    struct worker *worker;
    struct source *source;
    struct delivery *delivery;
    enum job_state state;
    size_t result_bytes;
    bool is_leaving; /* it is counted in its source's `leaving` */
    struct slice id;
    struct slice reply_to;
    bool is_from_stock_client; /* ai-parrot's, on Redis */
    char *webhook;             /* allowed, and the envelope's or the policy's; or NULL */
    struct handover *handover;
    struct envelope envelope;
    struct policy *policy;
    struct route route;
    struct lane *lane;
    const struct tool *tool;
    struct call call;
    struct live *live; /* once a job that asked for events has started */
    struct ticket ticket;
    struct parcel parcel; /* in place of the ticket, if its rule forwards */
    unsigned attempts;    /* runs begun, here or elsewhere */
    int64_t taken_at_us;
    int64_t enqueued_at_us;  /* on this machine's steady clock */
    int64_t queue_us;        /* from then until its last start */
    struct job *prev, *next; /* among the lane's jobs in the same state */

    struct job *all_prev, *all_next; /* among the worker's */
    struct claim *claim;             /* on its idempotency key */
    bool is_cancelled;

    bool is_in_session;
    struct session *session; /* while it is asking, or has entered */
    bool has_entered;        /* the session is this worker's, and the job will run there */
    struct errand errand;
    struct job *session_prev, *session_next;
};

/* The jobs of one rule. It goes by the rule's key, and so lasts across reloads. */
struct lane {
    char *key;
    int64_t concurrency; /* the rule's, in the latest policy that has it */
    UT_hash_handle hh;
    struct job *lined_up;
    struct job *ticketed;
    size_t count[JOB_STATE_COUNT];
    size_t lined_up_bytes;
    struct call_stats stats;
    bool stalled;             /* its sandboxes cannot keep up */
    bool engine_down;         /* when it last had a ticket */
    struct lane *prev, *next; /* among the worker's lanes that have jobs lined up or ticketed */
};

/* A queue, and the worker's share of it. */
struct source {
    struct worker *worker;
    struct queue *queue; /* NULL once closed */
    size_t held;         /* jobs taken and not yet released */
    size_t leaving;      /* of those, the small ones that are being delivered */
    int64_t busy_at_us;  /* when it last filled its share */
    int64_t taken_at_us; /* when it last gave a job */
    bool ready;
    struct source *next;
};

enum worker_state {
    WORKER_STARTING,
    WORKER_SERVING,
    WORKER_DRAINING,
    WORKER_CLOSING,
};

struct worker {
    struct loop *loop;
    const struct config *config;
    const char *name;
    enum worker_role role;
    const struct worker_events *events;
    void *context;

    enum worker_state state;
    struct pool *pool; /* NULL once closed */
    struct forwarder *forwarder;
    struct webhooks *webhooks;
    struct handover *handovers; /* oldest first */
    struct source *sources;
    struct policy *policy; /* the one in force */
    struct job *jobs;      /* all that are held, oldest first */
    struct lane *rule_lanes;
    struct lane *executor_lanes;
    struct lane *active_lanes;
    size_t count[JOB_STATE_COUNT];
    size_t waiting_bytes;      /* of the envelopes lined up or ticketed */
    struct lane *sharing_lane; /* the last to hand back jobs that it could not get to */
    int64_t sharing_since_us;

    struct store *store; /* NULL if the workers have none to share, and once closed */
    struct queue *inbox; /* NULL unless the store is shared, and once closed */
    bool store_is_closing;
    struct session *sessions;
    size_t session_count; /* of those that are this worker's */
    struct cancel *cancels;
    struct claim *claims;
    int64_t claim_count; /* of keys and sessions so far */
    struct errand *errands;
    int64_t errand_count;

    struct worker_stats stats;
    struct log_limit failures[OUTCOME_COUNT];
    struct status *status;

    struct deferred advance;
    struct timer *tick;
    struct timer *drain_deadline;
    int64_t drain_until_us;
    struct error failure;
};

/* The jobs in these counts that take up one of the calls allowed at once. */
static inline size_t count_admitted(const size_t count[JOB_STATE_COUNT])
{
    return count[JOB_TICKETED] + count[JOB_BEGINNING] + count[JOB_RUNNING];
}

#define job_log(job, level, ...) log_job(level, (job)->id, envelope_trace_id(&(job)->envelope), __VA_ARGS__)

/* Whether its result is a program's output, for a job whose call did not run here. */
static inline bool job_gives_output(const struct job *job)
{
    return job->route.builtin == BUILTIN_SHELL || job->route.builtin == BUILTIN_PYTHON;
}

static inline bool job_is_forwarded(const struct job *job)
{
    return job->route.target && rule_forwards(job->route.target);
}

/* Of the sandbox that it runs in. */
static inline const struct spec *job_spec(const struct job *job)
{
    return job->is_in_session ? job->route.target->session_spec : job->route.target->spec;
}

/* Until its last start, or until now if it is not running. */
static inline int64_t job_queue_us(const struct job *job)
{
    return job->state == JOB_RUNNING ? job->queue_us : clock_now_us() - job->enqueued_at_us;
}

/* Since a job that is running was last started. */
static inline int64_t job_run_us(const struct job *job)
{
    return clock_now_us() - job->enqueued_at_us - job->queue_us;
}

/* With this many jobs waiting for sandboxes, the time that counts is the CPU's, not any one job's. */
static inline bool job_is_crowded(const struct job *job)
{
    return job->lane && job->lane->count[JOB_TICKETED] >= 8;
}

static inline bool job_is_with_broker(const struct job *job)
{
    return job->delivery->queue->ops->add;
}

/* Whether another worker took the job from its queue, and sent it here for its session. */
static inline bool job_is_second_hand(const struct job *job)
{
    return job->delivery->queue == job->worker->inbox;
}

/* A worker that drains still serves its sessions, through the other workers. */
static inline bool job_is_unwanted(const struct job *job)
{
    return job->worker->state >= (job_is_second_hand(job) ? WORKER_CLOSING : WORKER_DRAINING);
}

/* worker.c */
void worker_changed(struct worker *worker);
void worker_engines_changed(void *context); /* which is the worker */

/* Drains, and then stops with that error. */
void worker_fail(struct worker *worker, const struct error *err);

/* membership.c */

/* Opens the worker's store, if it can have one, and its inbox. */
void membership_open(struct worker *worker, struct net *net);

/* Fails, saying that `feature` needs one. */
bool worker_has_store(const struct worker *worker, const char *feature, struct error *err);

/* `ADDRESS NUMBER`, to free(). No other claim in the store has had that name. */
char *worker_name_claim(struct worker *worker);

/* intake.c */
void intake_update(struct worker *worker, bool open);

/* lanes.c */

/* Gives each rule a lane, with that rule's limit. */
void lanes_adopt(struct worker *worker, const struct policy *policy);
void lanes_free(struct worker *worker);

/* The rule is of a policy that has been adopted. */
struct lane *lanes_find(const struct worker *worker, const struct rule *rule);

void lanes_move(struct job *job, enum job_state state);
void lanes_admit(struct worker *worker);
void lanes_review(struct worker *worker, int64_t now_us);

/* Keeps the jobs that are second hand, which no other worker could run. */
void lanes_hand_back(struct worker *worker);

/* Whether jobs that were handed back should be left to other workers for now. */
bool lanes_are_sharing(const struct worker *worker, int64_t now_us);

/* What waits in lanes that are full or stalled, and so need not keep other rules' jobs in the queue. */
void lanes_measure_aside(const struct worker *worker, size_t *jobs, size_t *bytes);

/* callback.c */

/* Sets the job's `webhook`, if it has one. */
bool callback_choose(struct job *job, struct error *err);

/* Says `pending`, for a job that a broker holds. */
void callback_announce(struct job *job);
follow_up_writer callback_write_notice;

/* For a job that no broker holds: gives its request to one, and then answers `pending`. */
bool callback_hand_over(struct job *job, struct error *err);
void callback_withdraw(struct job *job);

/* Fails the jobs that still wait for that broker. */
void callback_end_handovers(struct worker *worker);

/* job.c */
void job_take(struct source *source, struct delivery *delivery);
void job_admit(struct job *job);
void job_begun(struct job *job);
void job_released(struct job *job);

/* For a job that has won its idempotency key. */
void job_go_on(struct job *job);

/* For a job whose session has been found. */
void job_run_here(struct job *job);
void job_run_elsewhere(struct job *job, const char *owner);

/* Starts a job that is placed or on an errand, now or as soon as its queue has the attempt on record. */
void job_record_attempt(struct job *job);

/* Answers a job that has not started, if it is cancelled or its time has passed. */
bool job_expire(struct job *job);

/* Takes the job out of whatever it waits for but its idempotency key, and kills its call. Its state is the
 * caller's to change. */
void job_withdraw(struct job *job);

/* job_log.c */
void job_log_result(const struct job *job, enum error_kind kind);

/* job_request.c */

/* Reads the envelope. Whatever is wrong with it, the job's id and the way back are settled first. */
bool job_read_request(struct job *job, struct error *err);

bool job_check_reply_to(const struct queue *queue, struct slice reply_to, struct error *err);
int64_t job_max_attempts(const struct job *job);
bool job_has_attempts_left(const struct job *job, const char *last_death, struct error *err);
bool job_is_in_time(const struct job *job, struct error *err);

/* Both of those. */
bool job_may_run(const struct job *job, struct error *err);

/* job_reply.c: each but job_write_pending() leaves the job DELIVERING. */
void job_conclude(struct job *job, const struct answer *answer);
void job_fail(struct job *job, const struct error *err);

/* Answers with success. `payload` is JSON. */
void job_answer(struct job *job, struct slice payload);

/* Answers a forwarded job with the far pool's ToolResult, which is valid JSON. */
void job_relay(struct job *job, struct slice result);

/* Answers with a ToolResult as it is. */
void job_deliver(struct job *job, struct slice result, bool is_output, bool dead);

void job_write_pending(const struct job *job, struct buf *out);
void job_answer_pending(struct job *job);
void job_hand_back(struct job *job);
