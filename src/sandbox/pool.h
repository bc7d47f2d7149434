/* All of a worker's sandboxes, and the calls that wait for one.
 *
 * A call's events never come from inside a pool function, except `ended` from pool_close(). */
#pragma once

#include "config/policy.h"
#include "runtime/runtime.h"
#include "sandbox/call.h"

struct party;
struct pool;

struct pool_stats {
    int64_t hits;   /* calls placed in a container that was ready before they asked */
    int64_t misses; /* those placed in one that was not */
    int64_t starts;
    int64_t failed_starts;
    int64_t losses; /* containers that failed after they had started */
};

struct pool_settings {
    const char *worker; /* must outlive the pool */
    size_t max_containers;
    bool resident; /* keep spares, and wait for an engine that is down rather than refuse its calls */
    struct pool_stats *stats; /* where to count; must outlive the pool */

    loop_callback *engines_changed;
    loop_callback *closed; /* the pool is gone */
    void *context;
};

/* A call's place in line. Its owner embeds it, zeroed; the members are the pool's. */
struct ticket {
    struct call *call;
    struct party *party;
    int64_t issued_at_us;
    struct ticket *prev, *next;
};

struct pool *pool_new(struct net *net, const struct pool_settings *settings);

/* Lets go of idle containers from now on, but for those of the rules that are prepared after this. */
void pool_supersede(struct pool *pool);

/* Closes the engines that no prepared rule names, and no call or container needs. */
void pool_leave_superseded(struct pool *pool);

/* Contacts the rule's engine and, while there is plenty of room, starts its spares. */
bool pool_prepare(struct pool *pool, const struct rule *rule, struct error *err);

/* Puts the call in line for a sandbox of that rule, tenant and user; either name may be NULL. `placed` or
 * `refused` follows. */
bool pool_request(struct pool *pool, struct ticket *ticket, struct call *call, const struct rule *rule,
                  const char *tenant, const char *user, struct error *err);

/* Takes a call out of line. Harmless if it is not in one. */
void pool_withdraw(struct ticket *ticket);

bool pool_is_engine_down(const struct ticket *ticket);

/* Whether a call in line has waited long, with no more containers on the way for it. One that waits only for
 * its own session's calls is not stalled, for the rule's other sessions can move. */
bool pool_is_stalled(const struct ticket *ticket, int64_t now_us);

struct container_counts {
    size_t starting;
    size_t idle;
    size_t busy;
    size_t stopping;
};

struct container_counts pool_count_containers(const struct pool *pool);
size_t pool_count_engines(const struct pool *pool, enum runtime_state state);

/* Every workspace must have been closed. Destroys every sandbox. Calls end, whether in line or placed, with
 * `reason` as their loss. */
void pool_close(struct pool *pool, const struct error *reason);
