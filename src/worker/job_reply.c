/* The end of a job: its result, or its return to the queue. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "wire/result.h"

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
        .mode = job->is_in_session ? "session"
                : target           ? mode_name(target->spec->mode)
                                   : NULL,
        .container_id = ran ? job->call.container_id : NULL,
        .worker = job->worker->name,
        .attempt = job->attempts,
        .queue_us = job_queue_us(job),
        .cost = cost,
    };
}

void job_deliver(struct job *job, struct slice result, bool is_output, bool dead)
{
    struct reply reply = {job->id,
                          job->reply_to,
                          result,
                          is_output,
                          .dead = dead,
                          .repeated = job->is_from_stock_client,
                          .follow_up =
                              job->webhook && job_is_with_broker(job) ? callback_write_notice : NULL};

    if (dead && job_is_with_broker(job))
        status_note_dead(job->delivery, job, result_kind(result));
    job_withdraw(job);
    job->result_bytes = result.size;
    lanes_move(job, JOB_DELIVERING);
    if (idempotency_keep(job, result, is_output))
        return;
    idempotency_withdraw(job);
    job->delivery->unhurried = job_is_crowded(job);
    job->delivery->queue->ops->settle(job->delivery, &reply);
}

static void settle(struct job *job, struct result result, bool is_output)
{
    size_t limit = (size_t)job->worker->config->max_result_bytes;
    AUTO_BUF struct buf text = {0};

    result.facts = facts_of(job, result.facts.cost);

    enum error_kind kind = result_write(&text, &result);
    enum error_kind outcome =
        (kind && result.is_relayed) || (int)kind >= OUTCOME_COUNT ? result_kind(buf_slice(&text)) : kind;

    if (text.size > limit && (result.payload.size > 0 || result.tool_result.size > 0)) {
        struct error err;

        error_set(&err, ERROR_TOO_LARGE, "the result is %zu bytes, over the `max_result_bytes` of %zu",
                  text.size, limit);
        result_fit(&text, limit, is_output, &err);
        outcome = result_kind(buf_slice(&text));
    }
    if (!result.is_pending) {
        stats_count_result(job, outcome);
        job_log_result(job, outcome);
    }
    job_deliver(job, buf_slice(&text), is_output, kind == ERROR_WORKER_LOST);
}

void job_answer(struct job *job, struct slice payload)
{
    settle(job, (struct result){.payload = payload}, false);
}

void job_conclude(struct job *job, const struct answer *answer)
{
    settle(job,
           (struct result){
               .failure = answer->failure.kind ? &answer->failure : NULL,
               .payload = buf_slice(&answer->payload),
               .tool_result = answer->tool_result,
               .facts.cost = &answer->cost,
           },
           answer->is_output);
}

void job_fail(struct job *job, const struct error *err)
{
    settle(job, (struct result){.failure = err}, false);
}

void job_relay(struct job *job, struct slice result)
{
    settle(job, (struct result){.tool_result = result, .is_relayed = true}, job_gives_output(job));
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
    job_withdraw(job);
    idempotency_withdraw(job);
    lanes_move(job, JOB_DELIVERING);
    job->delivery->queue->ops->hand_back(job->delivery, job->id, job->attempts);
}
