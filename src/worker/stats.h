/* What a worker has done since it started, and how it stands now.
 *
 * A call is counted by the worker that writes its result, so a sum over the pool has each call once: one that
 * goes to its session's owner is counted there. */
#pragma once

#include "base/error.h"
#include "sandbox/pool.h"

#include <stdint.h>

struct job;
struct queue;
struct worker;

enum {
    HISTOGRAM_BOUNDS = 17,
    OUTCOME_COUNT = ERROR_INVALID, /* ERROR_NONE, and each kind that a ToolResult can have */
};

/* The longest time in each bucket. */
extern const int64_t histogram_bounds_us[HISTOGRAM_BOUNDS];

struct histogram {
    int64_t buckets[HISTOGRAM_BOUNDS + 1]; /* not cumulative; the last is for what passes every bound */
    int64_t count;
    int64_t sum_us;
};

struct call_stats {
    int64_t outcomes[OUTCOME_COUNT]; /* by kind of error */

    /* Of the calls that ran: until the last attempt started, and from then to the result. */
    struct histogram queue_time;
    struct histogram run_time;
};

struct worker_stats {
    int64_t started_wall_us;
    struct call_stats unrouted; /* refused before they had a rule */
    int64_t repeats;            /* answered with the result kept for their idempotency key */
    int64_t abandoned;          /* let go with no result: the caller hung up, or the lease was lost */
    int64_t reloads;
    int64_t failed_reloads;
    bool last_reload_failed;
    struct pool_stats pool;
};

/* A rule that is or was in the policy. */
struct rule_view {
    const char *key;
    bool is_executor; /* an entry of `policy.executors`, whose key may be a rule's too */
    size_t waiting;
    size_t running;
    const struct call_stats *calls;
};

const struct worker_stats *stats_of(const struct worker *worker);

/* In the order in which they were first adopted: rules, and then executors. */
void stats_visit_rules(const struct worker *worker,
                       void (*visit)(void *context, const struct rule_view *rule), void *context);

/* Those that are on a broker, and not yet closed. See their `health`. */
void stats_visit_brokers(const struct worker *worker, void (*visit)(void *context, const struct queue *queue),
                         void *context);

/* "success", or the kind's name. */
const char *stats_outcome_name(enum error_kind kind);

void stats_count_reload(struct worker *worker, bool succeeded);

/* For a job whose result has just been written, in the state that it ended in. */
void stats_count_result(const struct job *job, enum error_kind kind);
