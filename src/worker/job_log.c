/* The line for a job that has its result. */
#include "worker/worker_private.h"

/* An error's text is left out: it can quote the call's arguments, or what the tool printed. */
void job_log_result(const struct job *job, enum error_kind kind)
{
    bool is_alarming = error_kind_is_retryable(kind) && log_limit_allows(&job->worker->failures[kind]);
    enum log_level level = is_alarming ? LOG_LEVEL_WARNING : LOG_LEVEL_DEBUG;

    if (!log_is_wanted(level))
        return;

    const struct rule *rule = job->route.rule ? job->route.rule : job->route.target;
    bool ran = job->state == JOB_RUNNING;
    const struct log_field fields[] = {
        {"outcome", .text = stats_outcome_name(kind)},
        {"rule", .text = rule ? rule->key : ""},
        {"attempt", .number = job->attempts},
        {"queue_ms", .number = (double)job_queue_us(job) / US_PER_MS},
        {"run_ms", .number = ran ? (double)job_run_us(job) / US_PER_MS : 0},
        {0},
    };

    log_job_fields(level, job->id, envelope_trace_id(&job->envelope), "finished", fields);
}
