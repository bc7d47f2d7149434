/* What the files of forwarding share: forwarder.c keeps a connection to each far pool, and forward.c sees a
 * job there and back. */
#pragma once

#include "config/remote.h"
#include "queues/client.h"
#include "worker/hops.h"
#include "worker/worker_private.h"

enum target_state {
    TARGET_UNTRIED,
    TARGET_READY,
    TARGET_DOWN,     /* its jobs wait */
    TARGET_REFUSING, /* waiting would not help, so its jobs fail */
};

/* A far pool, and the one client that all of its jobs share. */
struct target {
    struct forwarder *forwarder;
    struct spec *spec;
    struct hop hop;
    enum target_state state;
    struct client *client; /* NULL between connections */
    bool client_is_closing;
    bool is_prepared; /* for a rule of the policy in force */
    bool is_left;     /* for good: it goes once its client has closed */
    int64_t failed_at_us;
    struct log_limit refusals;
    struct parcel *waiting;
    struct parcel *placed; /* by id */
    struct target *next;
};

struct forwarder {
    struct net *net;
    struct worker *worker;
    char *name; /* unlike the worker's, sure to be unique */
    uint64_t parcel_count;
    struct target *targets;
    struct deferred turn;
    int64_t heard_at_us; /* the last reply, or the first call out after a time with none */
    int64_t suspicious_until_us;
    bool closing;
};

static inline const struct remote *remote_of(const struct target *target)
{
    return target->spec->remote;
}

static inline bool target_is_up(const struct target *target)
{
    return target->state == TARGET_READY && target->client->ops->is_up(target->client);
}

/* forwarder.c */

/* Makes one if the rule's far pool is new. */
struct target *forwarder_target(struct forwarder *forwarder, const struct rule *rule);

bool forwarder_has_calls_out(const struct forwarder *forwarder);

/* In its turn, it connects where it should, and places the jobs that wait. */
void forwarder_wake(struct forwarder *forwarder);

/* forward.c */

/* Places the jobs that wait, while the far pool is up. */
void parcels_place(struct target *target);

/* Ends the placed jobs. Those that may have left get `loss`. The others get their attempt back, and fail if
 * there is a `refusal`. */
void parcels_end(struct target *target, const struct error *loss, const struct error *refusal);

/* Fails the jobs that wait. */
void parcels_refuse(struct target *target, const struct error *refusal);

void parcels_review(struct target *target, int64_t now_us);

/* Events of a target's client. */
void parcels_on_output(void *context, struct slice id, struct slice event);
void parcels_on_reply(void *context, struct slice id, struct slice text);
void parcels_on_lost(void *context, struct slice id, const struct error *cause);
