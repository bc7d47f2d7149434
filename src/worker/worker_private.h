/* What the worker's files share: worker.c starts and stops it, intake.c decides how much to take from each
 * queue, lanes.c which job goes next, job.c sees one job through, and callback.c one that has a webhook. */
#pragma once

#include "sandbox/pool.h"
#include "sandbox/tool.h"
#include "worker/forward.h"
#include "worker/webhook.h"
#include "worker/worker.h"

#include <utlist.h>

/*  taken -> LINED_UP <-> TICKETED -> BEGINNING -> RUNNING -> DELIVERING -> released
 *
 * A job whose sandbox dies is lined up again. It can go to DELIVERING from any state, with a refusal or to
 * be handed back, and it is released in any state if its lease is lost. */
enum job_state {
    JOB_TAKEN,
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
    struct ticket ticket;
    struct parcel parcel; /* in place of the ticket, if its rule forwards */
    unsigned attempts;    /* runs begun, here or elsewhere */
    int64_t taken_at_us;
    int64_t enqueued_at_us;  /* on this machine's steady clock */
    int64_t queue_us;        /* from then until its last start */
    struct job *prev, *next; /* among the lane's jobs in the same state */
};

/* The jobs of one rule. */
struct lane {
    const struct rule *rule;
    struct job *lined_up;
    struct job *ticketed;
    size_t count[JOB_STATE_COUNT];
    size_t lined_up_bytes;
    bool stalled;             /* its sandboxes cannot keep up */
    bool engine_down;         /* when it last had a ticket */
    struct lane *prev, *next; /* among the worker's lanes that have jobs lined up or ticketed */
};

/* A queue, and the worker's share of it. */
struct source {
    struct worker *worker;
    struct queue *queue; /* NULL once closed */
    size_t held;         /* jobs taken and not yet released */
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
    struct lane *lanes; /* by the index of their rule */
    size_t lane_count;
    struct lane *active_lanes;
    size_t count[JOB_STATE_COUNT];
    size_t waiting_bytes;      /* of the envelopes lined up or ticketed */
    struct lane *sharing_lane; /* the last to hand back jobs that it could not get to */
    int64_t sharing_since_us;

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

/* worker.c */
void worker_changed(struct worker *worker);
void worker_engines_changed(void *context); /* which is the worker */

/* intake.c */
void intake_update(struct worker *worker, bool open);

/* lanes.c */
void lanes_move(struct job *job, enum job_state state);
void lanes_admit(struct worker *worker);
void lanes_review(struct worker *worker, int64_t now_us);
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

/* Answers a job that has not started, if its time has passed. */
bool job_expire(struct job *job);

/* Answers a forwarded job with the far pool's ToolResult, which is valid JSON. */
void job_relay(struct job *job, struct slice result);

bool job_check_reply_to(const struct queue *queue, struct slice reply_to, struct error *err);
void job_fail(struct job *job, const struct error *err);
void job_write_pending(const struct job *job, struct buf *out);
void job_answer_pending(struct job *job);
void job_hand_back(struct job *job);
void job_released(struct job *job);
