/* The worker's life: starting, serving, draining, closing. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/log.h"

#include <limits.h>
#include <unistd.h>

enum {
    TICK_MS = 250
};

char *worker_make_name(void)
{
    char host[HOST_NAME_MAX + 1] = "";

    gethostname(host, HOST_NAME_MAX);
    return mem_format("%s-%ld", host, (long)getpid());
}

void worker_changed(struct worker *worker)
{
    loop_defer(worker->loop, &worker->advance);
}

/* Until it has read the cancels, a worker could start a job that is cancelled. */
static bool is_catching_up(const struct worker *worker)
{
    return worker->store && worker->store->is_catching_up;
}

static bool is_making_contact(const struct worker *worker)
{
    return pool_count_engines(worker->pool, RUNTIME_CONNECTING) > 0 ||
           forwarder_is_starting(worker->forwarder);
}

static bool has_started(const struct worker *worker)
{
    const struct source *source;

    LL_FOREACH(worker->sources, source)
        if (!source->ready)
            return false;
    return !is_catching_up(worker) && !is_making_contact(worker);
}

static bool is_able(const struct worker *worker)
{
    return worker->role == WORKER_EMBEDDED || pool_count_engines(worker->pool, RUNTIME_UP) > 0 ||
           forwarder_is_able(worker->forwarder);
}

static void count_if_down(void *count, const struct queue *queue)
{
    *(size_t *)count += !queue->health.is_connected;
}

struct worker_health worker_health(const struct worker *worker)
{
    static const char *const states[] = {"starting", "serving", "draining", "draining"};
    struct worker_health health = {
        .state = states[worker->state],
        .store_is_down = worker->store && worker->store->is_shared && !worker->store->is_connected,
    };

    stats_visit_brokers(worker, count_if_down, &health.brokers_down);
    if (!worker->pool)
        return health;
    health.engines_up = pool_count_engines(worker->pool, RUNTIME_UP);
    health.engines_down = pool_count_engines(worker->pool, RUNTIME_DOWN);
    health.is_stranded = !is_able(worker);
    health.takes_calls = worker->state < WORKER_DRAINING && !health.is_stranded && !is_catching_up(worker);
    return health;
}

bool worker_is_ready(const struct worker *worker)
{
    struct worker_health health = worker_health(worker);

    return worker->state == WORKER_SERVING && health.takes_calls && health.brokers_down == 0;
}

static void serve(struct worker *worker)
{
    bool able = is_able(worker);

    if (worker->state == WORKER_STARTING && has_started(worker)) {
        worker->state = WORKER_SERVING;
        status_changed(worker->status);
        if (worker->events->ready)
            worker->events->ready(worker->context);
    }

    /* With no engine or far pool, jobs are better off where another worker can have them. */
    if (able)
        lanes_admit(worker);
    else
        lanes_hand_back(worker);
    intake_update(worker, able && !is_catching_up(worker));
}

static void begin_closing(struct worker *worker)
{
    struct error reason;

    worker->state = WORKER_CLOSING;
    timer_stop(worker->drain_deadline);
    error_set(&reason, ERROR_WORKER_LOST, "its worker was stopped, and `drain_seconds` ran out");
    idempotency_close(worker);
    errands_close(worker, &reason);
    sessions_close(worker);
    forwarder_close(worker->forwarder, &reason);
    webhooks_close(worker->webhooks);
    callback_end_handovers(worker);
    pool_close(worker->pool, &reason);
}

/* Sessions can be reached during a drain only through other workers. */
static bool is_busy(const struct worker *worker)
{
    for (enum job_state state = JOB_TAKEN + 1; state < JOB_STATE_COUNT; state++)
        if (worker->count[state] > 0)
            return true;
    return webhooks_are_posting(worker->webhooks) || (worker->inbox && worker->session_count > 0);
}

static void drain(struct worker *worker)
{
    idempotency_drain(worker);
    lanes_hand_back(worker);
    lanes_admit(worker);
    webhooks_drain(worker->webhooks);
    intake_update(worker, false);
    if (!is_busy(worker) || !timer_is_set(worker->drain_deadline))
        begin_closing(worker);
}

static void finish_if_closed(struct worker *worker)
{
    struct source *source;
    struct source *next;

    LL_FOREACH(worker->sources, source)
        if (source->queue)
            return;
    if (worker->pool || !forwarder_is_closed(worker->forwarder))
        return;
    if (worker->store && !worker->store_is_closing)
        worker->store->ops->close(worker->store);
    worker->store_is_closing = true;
    if (worker->store)
        return;
    forwarder_free(worker->forwarder);
    LL_FOREACH_SAFE(worker->sources, source, next)
        free(source);
    webhooks_free(worker->webhooks);
    status_free(worker->status);
    timer_free(worker->tick);
    timer_free(worker->drain_deadline);
    worker->events->stopped(worker->context, worker->failure.kind ? &worker->failure : NULL);
    lanes_free(worker);
    cancels_free(worker);
    policy_unref(worker->policy);
    free(worker);
}

static void advance(void *context)
{
    struct worker *worker = context;

    if (worker->state == WORKER_CLOSING)
        finish_if_closed(worker);
    else if (worker->state == WORKER_DRAINING)
        drain(worker);
    else
        serve(worker);
}

static void on_change(void *context)
{
    worker_changed(context);
}

void worker_engines_changed(void *context)
{
    struct worker *worker = context;

    worker->sharing_lane = NULL;
    worker_changed(worker);
}

/* Not before the new policy's engines and far pools have been tried, or calls would be turned away meanwhile.
 */
static void leave_superseded(struct worker *worker)
{
    if (worker->role != WORKER_SERVICE || worker->state >= WORKER_DRAINING || is_making_contact(worker))
        return;
    pool_leave_superseded(worker->pool);
    forwarder_leave_superseded(worker->forwarder);
}

static void on_tick(void *context)
{
    struct worker *worker = context;
    int64_t now_us = clock_now_us();

    forwarder_review(worker->forwarder, now_us);
    errands_review(worker, now_us);
    sessions_review(worker, now_us);
    idempotency_renew(worker, now_us, false);
    lanes_review(worker, now_us);
    leave_superseded(worker);
    worker_changed(worker);
}

/* Every job is being delivered by now, which is what a queue needs in order to close. */
static void on_pool_closed(void *context)
{
    struct worker *worker = context;
    struct source *source;

    worker->pool = NULL;
    LL_FOREACH(worker->sources, source)
        source->queue->ops->close(source->queue);
    worker_changed(worker);
}

static void on_queue_ready(void *context)
{
    struct source *source = context;

    source->ready = true;
    worker_changed(source->worker);
}

void worker_fail(struct worker *worker, const struct error *err)
{
    if (!worker->failure.kind)
        worker->failure = *err;
    worker_drain(worker, worker->config->drain_seconds);
}

static void on_queue_failed(void *context, const struct error *err)
{
    worker_fail(((struct source *)context)->worker, err);
}

static void on_taken(void *context, struct delivery *delivery)
{
    struct source *source = context;

    if (webhooks_want(delivery))
        webhooks_take(source->worker->webhooks, delivery, &source->held);
    else
        job_take(source, delivery);
}

static void on_begun(UNUSED void *context, struct delivery *delivery)
{
    job_begun(delivery->owner);
}

static void on_released(UNUSED void *context, struct delivery *delivery)
{
    if (webhooks_want(delivery))
        webhooks_released(delivery);
    else
        job_released(delivery->owner);
}

static void on_queue_closed(void *context)
{
    struct source *source = context;

    if (source->queue == source->worker->inbox)
        source->worker->inbox = NULL;
    source->queue = NULL;
    worker_changed(source->worker);
}

void worker_add_queue(struct worker *worker, struct queue *queue)
{
    static const struct queue_events events = {
        on_queue_ready, on_queue_failed, on_taken, on_begun, on_released, on_queue_closed,
    };
    struct source *source = mem_alloc(sizeof(*source));

    source->worker = worker;
    source->queue = queue;
    queue->events = &events;
    queue->context = source;
    LL_APPEND(worker->sources, source);
    worker_changed(worker);
}

struct worker *worker_new(struct net *net, const struct config *config, const char *name,
                          enum worker_role role, const struct worker_events *events, void *context)
{
    struct worker *worker = mem_alloc(sizeof(*worker));
    struct pool_settings settings = {
        .worker = name,
        .max_containers = (size_t)config->max_containers,
        .resident = role == WORKER_SERVICE,
        .stats = &worker->stats.pool,
        .engines_changed = worker_engines_changed,
        .closed = on_pool_closed,
        .context = worker,
    };

    worker->loop = net_loop(net);
    worker->config = config;
    worker->name = name;
    worker->role = role;
    worker->events = events;
    worker->context = context;
    worker->stats.started_wall_us = clock_wall_us();
    worker->pool = pool_new(net, &settings);
    worker->forwarder = forwarder_new(net, worker);
    worker->webhooks = webhooks_new(net, &config->webhooks, on_change, worker);
    worker->policy = policy_ref(config->policy);
    lanes_adopt(worker, worker->policy);
    worker->advance = (struct deferred){.run = advance, .context = worker};
    worker->drain_deadline = timer_new(worker->loop, on_change, worker);
    worker->tick = timer_new(worker->loop, on_tick, worker);
    timer_repeat(worker->tick, TICK_MS);
    worker->status = status_new(worker);
    membership_open(worker, net);
    return worker;
}

static bool prepare(struct worker *worker, const struct policy *policy, struct error *err)
{
    pool_supersede(worker->pool);
    forwarder_supersede(worker->forwarder);
    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct rule *rule = policy_rule(policy, i);

        if (rule_forwards(rule))
            forwarder_prepare(worker->forwarder, rule);
        else if (!pool_prepare(worker->pool, rule, err))
            return error_wrap(err, "rule `%s`", rule->key);
    }
    return true;
}

bool worker_prepare(struct worker *worker, struct error *err)
{
    return prepare(worker, worker->policy, err);
}

bool worker_reload(struct worker *worker, struct policy *policy, struct error *err)
{
    struct error ignored;

    if (worker->state >= WORKER_DRAINING)
        return error_set(err, ERROR_INVALID, "the worker is stopping");
    if (!prepare(worker, policy, err)) {
        prepare(worker, worker->policy, &ignored);
        return false;
    }
    policy_unref(worker->policy);
    worker->policy = policy_ref(policy);
    lanes_adopt(worker, policy);
    worker_changed(worker);
    return true;
}

void worker_drain(struct worker *worker, double seconds)
{
    int64_t until_us = clock_now_us() + (int64_t)(seconds * US_PER_SECOND);

    if (worker->state == WORKER_CLOSING ||
        (worker->state == WORKER_DRAINING && until_us >= worker->drain_until_us))
        return;
    if (worker->count[JOB_RUNNING] > 0)
        log_info("giving %zu running calls up to %g s", worker->count[JOB_RUNNING], seconds);
    worker->state = WORKER_DRAINING;
    status_changed(worker->status);
    worker->drain_until_us = until_us;
    timer_start(worker->drain_deadline, (uint64_t)(seconds * 1000));
    worker_changed(worker);
}
