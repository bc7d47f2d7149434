/* One job, from the queue to the end of its call. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/log.h"
#include "wire/result.h"

void job_withdraw(struct job *job)
{
    live_end(job);
    venue_of(job)->withdraw(job);
    callback_withdraw(job);
    errand_withdraw(job);
    session_withdraw(job);
    call_abandon(&job->call);
    tool_release(&job->call);
}

bool job_expire(struct job *job)
{
    struct error err;

    if (job_is_in_time(job, &err))
        return false;
    job_fail(job, &err);
    return true;
}

static void line_up(struct job *job)
{
    if (job_is_unwanted(job))
        job_hand_back(job);
    else if (idempotency_is_pending(job))
        idempotency_ask(job);
    else if (job->is_in_session && !job->has_entered)
        session_ask(job);
    else
        lanes_move(job, JOB_LINED_UP);
}

static void start(struct job *job)
{
    live_begin(job);
    if (job->state == JOB_AWAY) {
        errand_send(job);
        return;
    }
    job->attempts++;
    job->queue_us = clock_now_us() - job->enqueued_at_us;
    lanes_move(job, JOB_RUNNING);
    venue_of(job)->start(job);
}

/* A first run with attempts to spare starts while its record is on the way. A last one must be on record
 * first; so must any job that has come back, or one that kills its worker at once would never run out. */
void job_record_attempt(struct job *job)
{
    unsigned attempt = job->attempts + 1;
    bool awaited = attempt >= job_max_attempts(job) || job->delivery->redelivered;

    if (!awaited)
        start(job);
    else if (job->state != JOB_AWAY)
        lanes_move(job, JOB_BEGINNING);
    job->delivery->unhurried = !awaited; /* a short call's reply then makes the record needless */
    job->delivery->queue->ops->begin(job->delivery, attempt, awaited);
}

static void on_placed(struct call *call)
{
    struct job *job = CONTAINER_OF(call, struct job, call);

    if (job->state == JOB_RUNNING && !job->is_cancelled) /* a later case, of the same attempt */
        call_start(call);
    else if (!job_expire(job))
        job_record_attempt(job);
}

void job_begun(struct job *job)
{
    if (job->state != JOB_BEGINNING && (job->state != JOB_AWAY || job->errand.is_sent))
        return;
    if (job_is_unwanted(job))
        job_hand_back(job);
    else
        start(job);
}

static void on_refused(struct call *call, const struct error *err)
{
    job_fail(CONTAINER_OF(call, struct job, call), err);
}

static bool ask_for_sandbox(struct job *job)
{
    struct error err;

    if (venue_of(job)->request(job, &err))
        return true;
    job_fail(job, &err);
    return false;
}

static void conclude(struct job *job)
{
    size_t limit = (size_t)job->worker->config->max_result_bytes;
    struct answer answer = {0};

    if (tool_conclude(job->tool, &job->call, job_spec(job), limit - MIN(limit, RESULT_OVERHEAD_BYTES),
                      &answer))
        job_conclude(job, &answer);
    else
        ask_for_sandbox(job);
    buf_free(&answer.payload);
}

static void on_ended(struct call *call, const struct error *loss)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    struct error err;

    if (loss && job->has_entered) {
        session_explain_loss(loss->message, &err);
        job_fail(job, &err);
    } else if (!loss && outcome_blames_sandbox(&call->outcome) && job->attempts < job_max_attempts(job))
        line_up(job);
    else if (!loss)
        conclude(job);
    else if (job_has_attempts_left(job, loss->message, &err))
        line_up(job);
    else
        job_fail(job, &err);
}

void job_admit(struct job *job)
{
    if (ask_for_sandbox(job))
        lanes_move(job, JOB_TICKETED);
}

static bool prepare(struct job *job, struct error *err)
{
    if (!job_may_run(job, err))
        return false;
    job->lane = lanes_find(job->worker, job->route.target);
    return venue_of(job)->prepare(job, err);
}

void job_run_here(struct job *job)
{
    struct error err;

    lanes_move(job, JOB_TAKEN);
    if (prepare(job, &err))
        line_up(job);
    else
        job_fail(job, &err);
}

void job_go_on(struct job *job)
{
    if (job->is_in_session)
        line_up(job);
    else
        job_run_here(job);
}

void job_run_elsewhere(struct job *job, const char *owner)
{
    struct error err;

    if (!job_may_run(job, &err))
        job_fail(job, &err);
    else if (job_is_unwanted(job))
        job_hand_back(job);
    else
        errand_begin(job, owner);
}

static bool plan(struct job *job, struct error *err)
{
    bool routed = job_read_request(job, err) && session_route(job, err);
    struct error unreported;

    /* A refusal goes to the webhook too, for `pending` may have been said already. */
    if (!job_is_second_hand(job) && !callback_choose(job, routed ? err : &unreported))
        return false;
    job->is_cancelled = cancels_include(job->worker, job);
    if (!routed || (job->is_cancelled && !job_is_in_time(job, err)))
        return false;
    return job->is_in_session || idempotency_is_pending(job) || prepare(job, err);
}

static bool set_going(struct job *job, struct error *err)
{
    if (job->webhook && !job_is_with_broker(job))
        return callback_hand_over(job, err);
    if (job->webhook)
        callback_announce(job);
    line_up(job);
    return true;
}

void job_take(struct source *source, struct delivery *delivery)
{
    static const struct call_events events = {on_placed, on_refused, on_ended};
    struct job *job = mem_alloc(sizeof(*job));
    int64_t waited_us = delivery->enqueued_wall_us ? MAX(clock_wall_us() - delivery->enqueued_wall_us, 0) : 0;
    struct error err;

    job->worker = source->worker;
    job->source = source;
    job->delivery = delivery;
    job->policy = policy_ref(job->worker->policy);
    job->call.events = &events;
    job->attempts = delivery->attempts;
    source->held++;
    source->taken_at_us = clock_now_us();
    job->taken_at_us = source->taken_at_us;
    job->enqueued_at_us = job->taken_at_us - waited_us;
    delivery->owner = job;
    DL_APPEND2(job->worker->jobs, job, all_prev, all_next);

    if (!plan(job, &err) || !set_going(job, &err))
        job_fail(job, &err);
}

void job_released(struct job *job)
{
    if (job->state == JOB_RUNNING)
        job_log(job, LOG_LEVEL_WARNING, "%s, so its call is killed",
                job->delivery->queue->replies ? "its lease was lost" : "its caller hung up");
    job->worker->stats.abandoned += job->state != JOB_DELIVERING && !job_is_second_hand(job);
    live_discard(job);
    job_withdraw(job);
    idempotency_withdraw(job);
    lanes_move(job, JOB_TAKEN);
    DL_DELETE2(job->worker->jobs, job, all_prev, all_next);
    job->source->held--;
    route_free(&job->route);
    policy_unref(job->policy);
    envelope_free(&job->envelope);
    free(job);
}
