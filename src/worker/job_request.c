/* What a job asks for, and whether it may still run. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/log.h"

#include <inttypes.h>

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

bool job_read_request(struct job *job, struct error *err)
{
    const struct delivery *delivery = job->delivery;
    int64_t limit = job->worker->config->max_envelope_bytes;
    bool parsed = envelope_parse(&job->envelope, delivery->envelope, err);
    struct slice reply_to = first_given(delivery->reply_to, job->envelope.reply_to);

    job->delivery->streams = job->envelope.streams;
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

int64_t job_max_attempts(const struct job *job)
{
    if (!job->is_in_session)
        return job->route.target->max_attempts;
    if (builtin_traits(job->route.builtin)->is_repeatable)
        return ATTEMPTS_WHEN_HARMLESS;
    return job->route.target ? job->route.target->session_attempts : 1;
}

bool job_has_attempts_left(const struct job *job, const char *last_death, struct error *err)
{
    if (job->attempts < job_max_attempts(job))
        return true;
    job_log(job, LOG_LEVEL_WARNING, "it is out of attempts: %s", last_death);
    return error_set(err, ERROR_WORKER_LOST,
                     "the call was cut off on attempt %u of %" PRId64
                     ", and may have had effects (%s); send it "
                     "again if that is safe, or raise the rule's `max_attempts`",
                     job->attempts, job_max_attempts(job), last_death);
}

/* ai-parrot's client counts `timeout_seconds` from when it sent the call. */
static bool has_caller_left(const struct job *job)
{
    double patience =
        job->envelope.timeout_seconds > 0 ? job->envelope.timeout_seconds : DEFAULT_TIMEOUT_SECONDS;

    return job->is_from_stock_client && !job->webhook &&
           (double)(clock_now_us() - job->enqueued_at_us) > patience * US_PER_SECOND;
}

bool job_is_in_time(const struct job *job, struct error *err)
{
    if (job->is_cancelled)
        return error_set(err, ERROR_CANCELLED,
                         job->attempts > 0 ? "the call was cancelled, after it had begun"
                                           : "the call was cancelled before it began");
    if (has_caller_left(job))
        return error_set(err, ERROR_EXPIRED,
                         "the call waited for longer than its `timeout_seconds`, after which ai-parrot stops "
                         "listening; add workers, or allow more time");
    return job->envelope.expires_at_us == 0 || clock_wall_us() <= job->envelope.expires_at_us ||
           error_set(err, ERROR_EXPIRED, "`expires_at` passed before the call could start");
}

bool job_may_run(const struct job *job, struct error *err)
{
    return (job->is_cancelled || job_has_attempts_left(job, "its worker died or stopped", err)) &&
           job_is_in_time(job, err);
}
