#include "worker/forward_private.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"

enum {
    RECONNECT_US = 1000 * US_PER_MS,
    SILENCE_US =
        1000 * US_PER_MS, /* a loop is suspected when calls are out, and none comes back for so long */
};

bool forwarder_has_calls_out(const struct forwarder *forwarder)
{
    const struct target *target;

    LL_FOREACH(forwarder->targets, target)
        if (target->placed)
            return true;
    return false;
}

void forwarder_wake(struct forwarder *forwarder)
{
    loop_defer(net_loop(forwarder->net), &forwarder->turn);
}

static void hang_up(struct target *target, const struct error *loss, const struct error *refusal)
{
    parcels_end(target, loss, refusal);
    if (!target->client || target->client_is_closing)
        return;
    target->client_is_closing = true;
    target->client->ops->close(target->client);
}

static void on_failed(void *context, const struct error *cause)
{
    struct target *target = context;
    struct worker *worker = target->forwarder->worker;
    bool waits = cause->kind == ERROR_UNAVAILABLE && worker->role == WORKER_SERVICE;
    struct error err;

    error_set(&err, ERROR_SANDBOX, "cannot forward to another pool: %s", cause->message);
    if (waits ? target->state != TARGET_DOWN : log_limit_allows(&target->refusals))
        log_warning("%s", err.message);
    target->state = waits ? TARGET_DOWN : TARGET_REFUSING;
    target->failed_at_us = clock_now_us();
    hang_up(target, cause, waits ? NULL : &err);
    if (!waits)
        parcels_refuse(target, &err);
    worker_changed(worker);
}

static void on_ready(void *context)
{
    struct target *target = context;

    if (target->client_is_closing)
        return;
    if (target->state == TARGET_DOWN)
        log_info("forwarding to %s again", remote_of(target)->place);
    target->state = TARGET_READY;
    forwarder_wake(target->forwarder);
    worker_engines_changed(target->forwarder->worker);
}

static void on_closed(void *context)
{
    struct target *target = context;

    target->client = NULL;
    target->client_is_closing = false;
    forwarder_wake(target->forwarder);
    worker_changed(target->forwarder->worker);
}

static bool should_connect(const struct target *target)
{
    if (target->client || target->is_left)
        return false;
    if (target->state == TARGET_UNTRIED || (target->state == TARGET_REFUSING && target->waiting))
        return true;
    return target->state == TARGET_DOWN && clock_now_us() - target->failed_at_us >= RECONNECT_US;
}

static void connect_to(struct target *target)
{
    static const struct client_events events = {
        .ready = on_ready,
        .reply = parcels_on_reply,
        .failed = on_failed,
        .closed = on_closed,
        .lost = parcels_on_lost,
        .output = parcels_on_output,
    };
    struct error err;

    target->client = client_open(target->forwarder->net, &remote_of(target)->queue, &err);
    if (!target->client) {
        on_failed(target, &err);
        return;
    }
    target->client->events = &events;
    target->client->context = target;
}

static void take_turn(void *context)
{
    struct forwarder *forwarder = context;
    struct target *target;

    if (forwarder->closing)
        return;
    LL_FOREACH(forwarder->targets, target) {
        if (should_connect(target))
            connect_to(target);
        parcels_place(target);
    }
}

struct target *forwarder_target(struct forwarder *forwarder, const struct rule *rule)
{
    const struct worker *worker = forwarder->worker;
    const struct remote *remote = rule->spec->remote;
    struct target *target;

    LL_FOREACH(forwarder->targets, target)
        if (!target->is_left && strcmp(remote_of(target)->identity, remote->identity) == 0)
            return target;
    target = mem_alloc(sizeof(*target));
    target->forwarder = forwarder;
    target->spec = spec_ref(rule->spec);
    hop_init(&target->hop, forwarder->name, worker->config->queues,
             worker->role == WORKER_SERVICE ? worker->config->queue_count : 0, remote);
    LL_PREPEND(forwarder->targets, target);
    forwarder_wake(forwarder);
    return target;
}

void forwarder_review(struct forwarder *forwarder, int64_t now_us)
{
    struct target *target;

    LL_FOREACH(forwarder->targets, target) {
        parcels_review(target, now_us);
        forwarder_wake(forwarder);
    }
}

struct forwarder *forwarder_new(struct net *net, struct worker *worker)
{
    struct forwarder *forwarder = mem_alloc(sizeof(*forwarder));

    forwarder->net = net;
    forwarder->worker = worker;
    forwarder->turn = (struct deferred){.run = take_turn, .context = forwarder};
    forwarder->name = random_name("toolq", '-');
    return forwarder;
}

void forwarder_prepare(struct forwarder *forwarder, const struct rule *rule)
{
    forwarder_target(forwarder, rule)->is_prepared = true;
}

void forwarder_supersede(struct forwarder *forwarder)
{
    for (struct target *target = forwarder->targets; target; target = target->next)
        target->is_prepared = false;
}

static void free_target(struct forwarder *forwarder, struct target *target)
{
    LL_DELETE(forwarder->targets, target);
    hop_free(&target->hop);
    spec_unref(target->spec);
    free(target);
}

void forwarder_leave_superseded(struct forwarder *forwarder)
{
    struct target *target;
    struct target *next;

    LL_FOREACH_SAFE(forwarder->targets, target, next) {
        if (target->is_prepared || target->waiting || target->placed)
            continue;
        target->is_left = true;
        target->state = TARGET_DOWN;
        if (target->client)
            hang_up(target, NULL, NULL);
        else
            free_target(forwarder, target);
    }
}

bool forwarder_is_starting(const struct forwarder *forwarder)
{
    const struct target *target;

    LL_FOREACH(forwarder->targets, target)
        if (target->state == TARGET_UNTRIED)
            return true;
    return false;
}

bool forwarder_is_able(const struct forwarder *forwarder)
{
    const struct target *target;

    LL_FOREACH(forwarder->targets, target)
        if (target->state == TARGET_REFUSING || target_is_up(target))
            return true;
    return false;
}

bool forwarder_suspects_loop(const struct forwarder *forwarder, int64_t now_us)
{
    return forwarder->worker->role == WORKER_SERVICE && forwarder_has_calls_out(forwarder) &&
           (now_us - forwarder->heard_at_us > SILENCE_US || now_us < forwarder->suspicious_until_us);
}

void forwarder_close(struct forwarder *forwarder, const struct error *reason)
{
    struct target *target;

    forwarder->closing = true;
    LL_FOREACH(forwarder->targets, target) {
        target->state = TARGET_DOWN;
        hang_up(target, reason, NULL);
    }
}

bool forwarder_is_closed(const struct forwarder *forwarder)
{
    const struct target *target;

    LL_FOREACH(forwarder->targets, target)
        if (target->client)
            return false;
    return true;
}

void forwarder_free(struct forwarder *forwarder)
{
    while (forwarder->targets)
        free_target(forwarder, forwarder->targets);
    loop_cancel(net_loop(forwarder->net), &forwarder->turn);
    free(forwarder->name);
    free(forwarder);
}
