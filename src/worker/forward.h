/* The `qworker` executor. For the jobs of such rules it stands in for the pool: a job waits until its far
 * pool can be reached, is `placed`, is sent once its attempt is on record, and ends in job_relay(), or with
 * `refused` or a loss. Those events never come from inside a function that takes a job. */
#pragma once

#include "config/policy.h"
#include "net/net.h"
#include "worker/venue.h"

#include <uthash.h>

struct forwarder;
struct job;
struct worker;

/* A job's part in forwarding. It starts zeroed, and the members are the forwarder's. */
struct parcel {
    struct target *target; /* set while the job waits for it, or is placed */
    char id[48];           /* the far pool's name for this attempt; empty while the job waits */
    int64_t deadline_us;   /* for the result; 0 for none */
    struct parcel *prev, *next;
    UT_hash_handle hh;
};

static inline bool rule_forwards(const struct rule *rule)
{
    return rule->spec->executor == EXECUTOR_QWORKER;
}

struct forwarder *forwarder_new(struct net *net, struct worker *worker);

/* Connects to the rule's far pool, and keeps connected. */
void forwarder_prepare(struct forwarder *forwarder, const struct rule *rule);

/* After the first, the second hangs up on the far pools that have not been prepared since and have no calls.
 */
void forwarder_supersede(struct forwarder *forwarder);
void forwarder_leave_superseded(struct forwarder *forwarder);

/* Connects again where it is time to, and looks for calls that are late or cannot leave. */
void forwarder_review(struct forwarder *forwarder, int64_t now_us);

/* Whether a far pool has yet to be tried. */
bool forwarder_is_starting(const struct forwarder *forwarder);

/* Whether some rule's jobs would get an answer now. */
bool forwarder_is_able(const struct forwarder *forwarder);

/* Whether the calls that are out may be in this worker's own queues, behind jobs that wait for them. */
bool forwarder_suspects_loop(const struct forwarder *forwarder, int64_t now_us);

/* Ends every placed job, with `reason` as its loss. Once forwarder_is_closed(), free the forwarder. */
void forwarder_close(struct forwarder *forwarder, const struct error *reason);
bool forwarder_is_closed(const struct forwarder *forwarder);
void forwarder_free(struct forwarder *forwarder);

/* A call that is withdrawn after it has left runs on at the far pool. */
extern const struct venue far_pool_venue;
