/* One job, from the queue to its result. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/log.h"
#include "wire/result.h"

#include <inttypes.h>

enum {
    CROWD = 8
};

static struct result_facts facts_of(const struct job *job, const struct cost *cost)
{
    const struct rule *target = job->route.target;
    bool ran = job->state == JOB_RUNNING;

    return (struct result_facts){
        .job_id = slice_head(job->id, ENVELOPE_MAX_NAME_BYTES),
        .trace_id = envelope_trace_id(&job->envelope),
        .tool = job->route.tool ? job->route.tool : job->envelope.tool,
        .rule = job->route.rule ? job->route.rule->key : NULL,
        .executor = target ? executor_name(target->spec->executor) : NULL,
        .mode = target ? mode_name(target->spec->mode) : NULL,
        .container_id = ran ? job->call.container_id : NULL,
        .worker = job->worker->name,
        .attempt = job->attempts,
        .queue_us = ran ? job->queue_us : clock_now_us() - job->enqueued_at_us,
        .cost = cost,
    };
}

/* With this many jobs waiting for sandboxes, the time that counts is the CPU's, not any one job's. */
static bool is_crowded(const struct job *job)
{
    return job->lane && job->lane->count[JOB_TICKETED] >= CROWD;
}

static bool is_with_broker(const struct job *job)
{
    return job->delivery->queue->ops->add;
}

static void leave_pool(struct job *job)
{
    forward_withdraw(job);
    callback_withdraw(job);
    pool_withdraw(&job->ticket);
    call_abandon(&job->call);
    tool_release(&job->call);
}

static void settle(struct job *job, struct result result, bool is_output)
{
    size_t limit = (size_t)job->worker->config->max_result_bytes;
    AUTO_BUF struct buf text = {0};

    result.facts = facts_of(job, result.facts.cost);

    enum error_kind kind = result_write(&text, &result);

    if (text.size > limit && (result.payload.size > 0 || result.tool_result.size > 0)) {
        struct error err;

        error_set(&err, ERROR_TOO_LARGE, "the result is %zu bytes, over the `max_result_bytes` of %zu",
                  text.size, limit);
        result_fit(&text, limit, is_output, &err);
    }

    struct reply reply = {job->id,
                          job->reply_to,
                          buf_slice(&text),
                          is_output,
                          .dead = kind == ERROR_WORKER_LOST,
                          .repeated = job->is_from_stock_client,
                          .follow_up = job->webhook && is_with_broker(job) ? callback_write_notice : NULL};

    leave_pool(job);
    lanes_move(job, JOB_DELIVERING);
    job->delivery->unhurried = is_crowded(job);
    job->delivery->queue->ops->settle(job->delivery, &reply);
}

void job_fail(struct job *job, const struct error *err)
{
    settle(job, (struct result){.failure = err}, false);
}

void job_relay(struct job *job, struct slice result)
{
    settle(job, (struct result){.tool_result = result, .is_relayed = true},
           job->route.builtin == BUILTIN_SHELL || job->route.builtin == BUILTIN_PYTHON);
}

void job_write_pending(const struct job *job, struct buf *out)
{
    result_write(out, &(struct result){.is_pending = true, .facts = facts_of(job, NULL)});
}

void job_answer_pending(struct job *job)
{
    settle(job, (struct result){.is_pending = true}, false);
}

void job_hand_back(struct job *job)
{
    leave_pool(job);
    lanes_move(job, JOB_DELIVERING);
    job->delivery->queue->ops->hand_back(job->delivery, job->id, job->attempts);
}

static bool has_attempts_left(const struct job *job, const char *last_death, struct error *err)
{
    if (job->attempts < job->route.target->max_attempts)
        return true;
    log_warning("job %.*s is out of attempts: %s", SLICE_BRIEF(job->id), last_death);
    return error_set(err, ERROR_WORKER_LOST,
                     "the call was cut off on attempt %u of %" PRId64
                     ", and may have had effects (%s); send it "
                     "again if that is safe, or raise the rule's `max_attempts`",
                     job->attempts, job->route.target->max_attempts, last_death);
}

/* ai-parrot's client counts `timeout_seconds` from when it sent the call. */
static bool has_caller_left(const struct job *job)
{
    double patience =
        job->envelope.timeout_seconds > 0 ? job->envelope.timeout_seconds : DEFAULT_TIMEOUT_SECONDS;

    return job->is_from_stock_client && !job->webhook &&
           (double)(clock_now_us() - job->enqueued_at_us) > patience * US_PER_SECOND;
}

static bool is_in_time(const struct job *job, struct error *err)
{
    if (has_caller_left(job))
        return error_set(err, ERROR_EXPIRED,
                         "the call waited for longer than its `timeout_seconds`, after which ai-parrot stops "
                         "listening; add workers, or allow more time");
    return job->envelope.expires_at_us == 0 || clock_wall_us() <= job->envelope.expires_at_us ||
           error_set(err, ERROR_EXPIRED, "`expires_at` passed before the call could start");
}

bool job_expire(struct job *job)
{
    struct error err;

    if (is_in_time(job, &err))
        return false;
    job_fail(job, &err);
    return true;
}

static void line_up(struct job *job)
{
    if (job->worker->state >= WORKER_DRAINING)
        job_hand_back(job);
    else
        lanes_move(job, JOB_LINED_UP);
}

static void start(struct job *job)
{
    job->attempts++;
    job->queue_us = clock_now_us() - job->enqueued_at_us;
    lanes_move(job, JOB_RUNNING);
    if (rule_forwards(job->route.target))
        forward_send(job);
    else
        call_start(&job->call);
}

static void on_placed(struct call *call)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    unsigned attempt = job->attempts + 1;

    if (job->state == JOB_RUNNING) { /* a later case, of the same attempt */
        call_start(call);
        return;
    }
    if (job_expire(job))
        return;

    /* A first run with attempts to spare starts while its record is on the way. A last one must be on record
     * first; so must any job that has come back, or one that kills its worker at once would never run out. */
    if (attempt < job->route.target->max_attempts && !job->delivery->redelivered)
        start(job);
    else
        lanes_move(job, JOB_BEGINNING);
    job->delivery->unhurried = job->state == JOB_RUNNING && is_crowded(job);
    job->delivery->queue->ops->begin(job->delivery, attempt, job->state == JOB_BEGINNING);
}

void job_begun(struct job *job)
{
    if (job->state != JOB_BEGINNING)
        return;
    if (job->worker->state >= WORKER_DRAINING)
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

    if (rule_forwards(job->route.target)) {
        forward_request(job);
        return true;
    }
    if (pool_request(job->worker->pool, &job->ticket, &job->call, job->route.target, job->envelope.tenant,
                     job->envelope.user, &err))
        return true;
    err.kind = ERROR_SANDBOX;
    job_fail(job, &err);
    return false;
}

static void conclude(struct job *job)
{
    size_t limit = (size_t)job->worker->config->max_result_bytes;
    struct answer answer = {0};

    if (!tool_conclude(job->tool, &job->call, job->route.target->spec,
                       limit - MIN(limit, RESULT_OVERHEAD_BYTES), &answer)) {
        ask_for_sandbox(job);
        return;
    }
    settle(job,
           (struct result){
               .failure = answer.failure.kind ? &answer.failure : NULL,
               .payload = buf_slice(&answer.payload),
               .tool_result = answer.tool_result,
               .facts.cost = &answer.cost,
           },
           answer.is_output);
    buf_free(&answer.payload);
}

static void on_ended(struct call *call, const struct error *loss)
{
    struct job *job = CONTAINER_OF(call, struct job, call);
    struct error err;

    if (!loss && outcome_blames_sandbox(&call->outcome) && job->attempts < job->route.target->max_attempts)
        line_up(job);
    else if (!loss)
        conclude(job);
    else if (has_attempts_left(job, loss->message, &err))
        line_up(job);
    else
        job_fail(job, &err);
}

void job_admit(struct job *job)
{
    if (ask_for_sandbox(job))
        lanes_move(job, JOB_TICKETED);
}

static struct slice first_given(struct slice beside, const char *inside)
{
    return beside.size > 0 ? beside : slice_of(inside);
}

bool job_check_reply_to(const struct queue *queue, struct slice reply_to, struct error *err)
{
    return !queue->replies || reply_to.size == 0 || slice_starts_with(reply_to, slice_of(queue->replies)) ||
           error_set(err, ERROR_FORBIDDEN, "`reply_to` must begin with `%s`, and `%.*s` does not",
                     queue->replies, SLICE_BRIEF(reply_to));
}

/* Reads the envelope. Whatever is wrong with it, the job's id and the way back are settled first. */
static bool read_request(struct job *job, struct error *err)
{
    const struct delivery *delivery = job->delivery;
    int64_t limit = job->worker->config->max_envelope_bytes;
    bool parsed = envelope_parse(&job->envelope, delivery->envelope, err);
    struct slice reply_to = first_given(delivery->reply_to, job->envelope.reply_to);

    job->id = first_given(delivery->job_id, job->envelope.job_id);
    if (job->id.size == 0)
        job->id = delivery->position;
    if (!job_check_reply_to(delivery->queue, reply_to, err))
        return false;
    job->reply_to = reply_to;
    job->is_from_stock_client =
        delivery->queue->repeats && job->envelope.has_version && !job->envelope.tool && reply_to.size == 0;
    if (delivery->envelope.size > (size_t)limit)
        return error_set(err, ERROR_TOO_LARGE,
                         "the envelope is %zu bytes, over the `max_envelope_bytes` of %" PRId64,
                         delivery->envelope.size, limit);
    return parsed;
}

static bool plan(struct job *job, struct error *err)
{
    bool routed = read_request(job, err) && policy_route(job->policy, &job->envelope, &job->route, err);
    struct error unreported;

    /* A refusal goes to the webhook too, for `pending` may have been said already. */
    if (!callback_choose(job, routed ? err : &unreported) || !routed ||
        !has_attempts_left(job, "its worker died or stopped", err) || !is_in_time(job, err))
        return false;
    job->lane = &job->worker->lanes[job->route.target->index];
    if (rule_forwards(job->route.target))
        return forward_check(job, err);
    job->tool = tool_prepare(&job->call, &job->envelope, &job->route,
                             (size_t)job->worker->config->max_result_bytes, err);
    return job->tool;
}

static bool set_going(struct job *job, struct error *err)
{
    if (job->webhook && !is_with_broker(job))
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
    job->policy = policy_ref(job->worker->config->policy);
    job->call.events = &events;
    job->attempts = delivery->attempts;
    source->held++;
    source->taken_at_us = clock_now_us();
    job->taken_at_us = source->taken_at_us;
    job->enqueued_at_us = job->taken_at_us - waited_us;
    delivery->owner = job;

    if (!plan(job, &err) || !set_going(job, &err))
        job_fail(job, &err);
}

void job_released(struct job *job)
{
    if (job->state == JOB_RUNNING)
        log_warning("job %.*s: %s, so its call is killed", SLICE_BRIEF(job->id),
                    job->delivery->queue->replies ? "its lease was lost" : "its caller hung up");
    leave_pool(job);
    lanes_move(job, JOB_TAKEN);
    job->source->held--;
    route_free(&job->route);
    policy_unref(job->policy);
    envelope_free(&job->envelope);
    free(job);
}
