#include "worker/forward_private.h"

#include "base/clock.h"
#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    SUSPICION_US = 10000 * US_PER_MS /* for how long loops are looked for, after one was found */
};

static struct job *job_of(struct parcel *parcel)
{
    return CONTAINER_OF(parcel, struct job, parcel);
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

void parcels_end(struct target *target, const struct error *loss, const struct error *refusal)
{
    while (target->placed)
        end_placed(job_of(target->placed), loss, refusal);
}

void parcels_refuse(struct target *target, const struct error *refusal)
{
    while (target->waiting)
        undo(job_of(target->waiting), refusal);
}

static struct parcel *find_placed(const struct target *target, struct slice id)
{
    struct parcel *parcel = NULL;

    if (id.size > 0)
        HASH_FIND(hh, target->placed, id.data, id.size, parcel);
    return parcel;
}

void parcels_on_output(void *context, struct slice id, struct slice event)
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

void parcels_on_lost(void *context, struct slice id, const struct error *cause)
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

void parcels_on_reply(void *context, struct slice id, struct slice text)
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

static void place(struct target *target, struct parcel *parcel)
{
    struct forwarder *forwarder = target->forwarder;
    struct call *call = &job_of(parcel)->call;

    if (!forwarder_has_calls_out(forwarder))
        forwarder->heard_at_us = clock_now_us();
    DL_DELETE(target->waiting, parcel);
    snprintf(parcel->id, sizeof(parcel->id), "%s-%" PRIu64, forwarder->name, ++forwarder->parcel_count);
    HASH_ADD_STR(target->placed, id, parcel);
    call->events->placed(call);
}

void parcels_place(struct target *target)
{
    while (target->waiting && target_is_up(target))
        place(target, target->waiting);
}

static bool forward_check(struct job *job, struct error *err)
{
    struct forwarder *forwarder = job->worker->forwarder;
    const struct rule *rule = job->route.target;

    if (hop_check(&forwarder_target(forwarder, rule)->hop, &job->envelope, rule, err))
        return true;
    if (err->kind == ERROR_FORBIDDEN)
        forwarder->suspicious_until_us = clock_now_us() + SUSPICION_US;
    return false;
}

static bool forward_request(struct job *job, UNUSED struct error *err)
{
    struct forwarder *forwarder = job->worker->forwarder;

    job->parcel.target = forwarder_target(forwarder, job->route.target);
    DL_APPEND(job->parcel.target->waiting, &job->parcel);
    forwarder_wake(forwarder);
    return true;
}

static bool forward_is_held_up(const struct job *waiting)
{
    const struct target *target = waiting->parcel.target;

    return target->state == TARGET_DOWN || (target->state == TARGET_READY && !target_is_up(target));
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
    bool should_not_leave = !target_is_up(target) || job->worker->state == WORKER_DRAINING ||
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

void parcels_review(struct target *target, int64_t now_us)
{
    struct parcel *parcel;
    struct parcel *next;

    HASH_ITER(hh, target->placed, parcel, next)
        review_placed(target, job_of(parcel), now_us);
}
