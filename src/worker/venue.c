#include "worker/worker_private.h"

static bool prepare_tool(struct job *job, struct error *err)
{
    job->tool = tool_prepare(&job->call, &job->envelope, &job->route, job_spec(job),
                             (size_t)job->worker->config->max_result_bytes, err);
    return job->tool;
}

static bool request_sandbox(struct job *job, struct error *err)
{
    return pool_request(job->worker->pool, &job->ticket, &job->call, job->route.target, job->envelope.tenant,
                        job->envelope.user, err);
}

static void start_call(struct job *job)
{
    call_start(&job->call);
}

static void withdraw_ticket(struct job *job)
{
    pool_withdraw(&job->ticket);
}

static bool is_engine_down(const struct job *job)
{
    return pool_is_engine_down(&job->ticket);
}

static bool is_pool_stalled(const struct job *job, int64_t now_us)
{
    return pool_is_stalled(&job->ticket, now_us);
}

static const struct venue pool = {
    .prepare = prepare_tool,
    .request = request_sandbox,
    .start = start_call,
    .withdraw = withdraw_ticket,
    .is_held_up = is_engine_down,
    .is_stalled = is_pool_stalled,
};

static const struct venue workspace = {
    .prepare = prepare_tool,
    .request = session_request,
    .start = start_call,
    .withdraw = withdraw_ticket,
    .is_held_up = is_engine_down,
    .is_stalled = is_pool_stalled,
};

const struct venue *venue_of(const struct job *job)
{
    if (job_is_forwarded(job))
        return &far_pool_venue;
    return job->has_entered ? &workspace : &pool;
}
