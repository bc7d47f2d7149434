#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "config/remote.h"
#include "queues/client.h"
#include "worker/hops.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    RECONNECT_US = 1000 * US_PER_MS,

    /* A loop is suspected when calls are out and none has come back for the first of these times, and for
     * the second after one was found. */
    SILENCE_US = 1000 * US_PER_MS,
    SUSPICION_US = 10000 * US_PER_MS,
};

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

static struct job *job_of(struct parcel *parcel)
{
    return CONTAINER_OF(parcel, struct job, parcel);
}

static const struct remote *remote_of(const struct target *target)
{
    return target->spec->remote;
}

static bool is_up(const struct target *target)
{
    return target->state == TARGET_READY && target->client->ops->is_up(target->client);
}

static bool has_calls_out(const struct forwarder *forwarder)
{
    const struct target *target;

    LL_FOREACH(forwarder->targets, target)
        if (target->placed)
            return true;
    return false;
}

static void take_turn_soon(struct forwarder *forwarder)
{
    loop_defer(net_loop(forwarder->net), &forwarder->turn);
}

/* Whether the far pool cannot have the call of this placed job, and now never will. */
static bool recall(struct job *job)
{
    struct client *client = job->parcel.target->client;

    return job->state != JOB_RUNNING || client->ops->recall(client, slice_of(job->parcel.id));
}

static void detach(struct parcel *parcel)
{
    if (*parcel->id)
        HASH_DEL(parcel->target->placed, parcel);
    else
        DL_DELETE(parcel->target->waiting, parcel);
    *parcel = (struct parcel){0};
}

static void forward_withdraw(struct job *job)
{
    struct target *target = job->parcel.target;

    if (!target)
        return;
    if (!recall(job) && target->client->ops->abandon)
        target->client->ops->abandon(target->client, slice_of(job->parcel.id));
    detach(&job->parcel);
}

/* For a job that was recalled: it gets its attempt back. It fails if there is a `refusal`. */
static void undo(struct job *job, const struct error *refusal)
{
    job->attempts -= job->state == JOB_RUNNING;
    detach(&job->parcel);
    if (refusal)
        job->call.events->refused(&job->call, refusal);
    else if (job->delivery->queue->shares || job->worker->state >= WORKER_DRAINING)
        job_hand_back(job); /* which takes the attempt off the broker's record too */
    else
        lanes_move(job, JOB_LINED_UP);
}

static void end_placed(struct job *job, const struct error *loss, const struct error *refusal)
{
    if (recall(job)) {
        undo(job, refusal);
        return;
    }
    forward_withdraw(job);
    job->call.events->ended(&job->call, loss);
}

static void hang_up(struct target *target, const struct error *loss, const struct error *refusal)
{
    while (target->placed)
        end_placed(job_of(target->placed), loss, refusal);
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
    while (!waits && target->waiting)
        undo(job_of(target->waiting), &err);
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
    take_turn_soon(target->forwarder);
    worker_engines_changed(target->forwarder->worker);
}

static struct parcel *find_placed(const struct target *target, struct slice id)
{
    struct parcel *parcel = NULL;

    if (id.size > 0)
        HASH_FIND(hh, target->placed, id.data, id.size, parcel);
    return parcel;
}

static void on_output(void *context, struct slice id, struct slice event)
{
    struct parcel *parcel = find_placed(context, id);

    if (parcel)
        live_relay_far(job_of(parcel), event);
}

/* Ends the wait of the job that the far pool knows as `id`. NULL for news that is a repeat, or too late. */
static struct job *claim(struct target *target, struct slice id)
{
    struct parcel *parcel = find_placed(target, id);

    if (!parcel)
        return NULL;
    target->forwarder->heard_at_us = clock_now_us();
    detach(parcel);
    return job_of(parcel);
}

static void on_lost(void *context, struct slice id, const struct error *cause)
{
    struct job *job = claim(context, id);

    if (job)
        job->call.events->ended(&job->call, cause);
}

/* To relay a `pending` would promise our caller a result that only the far pool's webhook gets. */
static bool read_result(const struct target *target, struct slice id, struct slice text, struct slice *result,
                        struct error *err)
{
    const char *place = remote_of(target)->place;
    struct slice status = json_parse(text, result, err) ? json_get(*result, "status") : (struct slice){0};

    if (json_type(status) != JSON_STRING)
        return error_set(err, ERROR_NO_RESULT,
                         "the answer from %s is not a ToolResult: check that a pool is there", place);
    return !json_string_is(status, "pending") ||
           error_set(err, ERROR_NO_RESULT,
                     "%s runs the call as job %.*s, and gives its result only to a webhook: move that rule's "
                     "`webhook_callback_url` to this pool, or forward over Redis",
                     place, SLICE_BRIEF(id));
}

static void on_reply(void *context, struct slice id, struct slice text)
{
    struct target *target = context;
    struct job *job = claim(target, id);
    struct slice result;
    struct error err;

    if (!job)
        return;
    if (read_result(target, id, text, &result, &err))
        job_relay(job, result);
    else
        job->call.events->refused(&job->call, &err);
}

static void on_closed(void *context)
{
    struct target *target = context;

    target->client = NULL;
    target->client_is_closing = false;
    take_turn_soon(target->forwarder);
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
        .reply = on_reply,
        .failed = on_failed,
        .closed = on_closed,
        .lost = on_lost,
        .output = on_output,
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

static void place(struct target *target, struct parcel *parcel)
{
    struct forwarder *forwarder = target->forwarder;
    struct call *call = &job_of(parcel)->call;

    if (!has_calls_out(forwarder))
        forwarder->heard_at_us = clock_now_us();
    DL_DELETE(target->waiting, parcel);
    snprintf(parcel->id, sizeof(parcel->id), "%s-%" PRIu64, forwarder->name, ++forwarder->parcel_count);
    HASH_ADD_STR(target->placed, id, parcel);
    call->events->placed(call);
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
        while (target->waiting && is_up(target))
            place(target, target->waiting);
    }
}

static struct target *target_for(struct forwarder *forwarder, const struct rule *rule)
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
    take_turn_soon(forwarder);
    return target;
}

static bool forward_check(struct job *job, struct error *err)
{
    struct forwarder *forwarder = job->worker->forwarder;
    const struct rule *rule = job->route.target;

    if (hop_check(&target_for(forwarder, rule)->hop, &job->envelope, rule, err))
        return true;
    if (err->kind == ERROR_FORBIDDEN)
        forwarder->suspicious_until_us = clock_now_us() + SUSPICION_US;
    return false;
}

static bool forward_request(struct job *job, UNUSED struct error *err)
{
    struct forwarder *forwarder = job->worker->forwarder;

    job->parcel.target = target_for(forwarder, job->route.target);
    DL_APPEND(job->parcel.target->waiting, &job->parcel);
    take_turn_soon(forwarder);
    return true;
}

static bool forward_is_held_up(const struct job *waiting)
{
    const struct target *target = waiting->parcel.target;

    return target->state == TARGET_DOWN || (target->state == TARGET_READY && !is_up(target));
}

/* Each of a call's cases has the whole timeout. */
static double longest_run_seconds(const struct job *job)
{
    struct slice cases = job->route.builtin ? json_get(job->envelope.arguments, "cases") : (struct slice){0};
    double runs = 0;

    for (struct json_entry entry = json_entries(cases); json_next(&entry);)
        runs++;
    return fmax(runs, 1) * tool_timeout(&job->envelope, job->route.target);
}

static void forward_send(struct job *job)
{
    const struct rule *rule = job->route.target;
    double wait_seconds = rule->spec->remote->max_wait_seconds;
    struct parcel *parcel = &job->parcel;
    struct client *client = parcel->target->client;
    AUTO_BUF struct buf envelope = {0};

    if (wait_seconds > 0)
        parcel->deadline_us =
            clock_now_us() + (int64_t)(fmin(wait_seconds + longest_run_seconds(job), 1e10) * US_PER_SECOND);
    hop_write_envelope(&parcel->target->hop, &job->envelope, rule, &envelope);
    client->ops->send(client, slice_of(parcel->id), buf_slice(&envelope));
}

/* A far pool that can be reached takes every call at once. */
static bool forward_is_stalled(UNUSED const struct job *waiting, UNUSED int64_t now_us)
{
    return false;
}

const struct venue far_pool_venue = {
    .prepare = forward_check,
    .request = forward_request,
    .start = forward_send,
    .withdraw = forward_withdraw,
    .is_held_up = forward_is_held_up,
    .is_stalled = forward_is_stalled,
};

static void review_placed(struct target *target, struct job *job, int64_t now_us)
{
    bool should_not_leave = !is_up(target) || job->worker->state == WORKER_DRAINING ||
                            (job->envelope.expires_at_us && clock_wall_us() > job->envelope.expires_at_us);
    struct error loss;

    if (job->parcel.deadline_us && now_us > job->parcel.deadline_us) {
        error_set(&loss, ERROR_WORKER_LOST, "%s gave no result within the timeout and `max_wait_seconds`",
                  remote_of(target)->place);
        end_placed(job, &loss, NULL);
    } else if (job->state == JOB_RUNNING && should_not_leave && recall(job)) {
        undo(job, NULL);
    }
}

void forwarder_review(struct forwarder *forwarder, int64_t now_us)
{
    struct target *target;
    struct parcel *parcel;
    struct parcel *next;

    LL_FOREACH(forwarder->targets, target) {
        HASH_ITER(hh, target->placed, parcel, next)
            review_placed(target, job_of(parcel), now_us);
        take_turn_soon(forwarder);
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
    target_for(forwarder, rule)->is_prepared = true;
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
        if (target->state == TARGET_REFUSING || is_up(target))
            return true;
    return false;
}

bool forwarder_suspects_loop(const struct forwarder *forwarder, int64_t now_us)
{
    return forwarder->worker->role == WORKER_SERVICE && has_calls_out(forwarder) &&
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
