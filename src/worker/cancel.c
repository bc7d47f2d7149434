#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/log.h"

struct cancel {
    int64_t sent_wall_us;
    UT_hash_handle hh; /* oldest first */
    char job_id[];
};

static struct slice key_of(struct slice job_id)
{
    return slice_head(job_id, ENVELOPE_MAX_NAME_BYTES);
}

static struct cancel *find(const struct worker *worker, struct slice job_id)
{
    struct slice key = key_of(job_id);
    struct cancel *cancel = NULL;

    if (key.size > 0)
        HASH_FIND(hh, worker->cancels, key.data, key.size, cancel);
    return cancel;
}

static void forget(struct worker *worker, struct cancel *cancel)
{
    HASH_DEL(worker->cancels, cancel);
    free(cancel);
}

static void remember(struct worker *worker, struct slice job_id, int64_t sent_wall_us)
{
    struct cancel *cancel = find(worker, job_id);

    if (cancel)
        forget(worker, cancel);
    if (HASH_COUNT(worker->cancels) >= STORE_BROADCASTS_KEPT)
        forget(worker, worker->cancels);
    cancel = mem_alloc(sizeof(*cancel) + job_id.size);
    cancel->sent_wall_us = sent_wall_us;
    memcpy(cancel->job_id, job_id.data, job_id.size);
    HASH_ADD_KEYPTR(hh, worker->cancels, cancel->job_id, job_id.size, cancel);
}

bool cancels_include(const struct worker *worker, const struct job *job)
{
    const struct cancel *cancel = find(worker, job->id);

    return cancel && job->delivery->enqueued_wall_us <= cancel->sent_wall_us;
}

/* The owner of a session hears the cancel too, and has the output so far. */
static void cancel_job(struct job *job)
{
    if (job->state == JOB_DELIVERING || job->is_cancelled)
        return;
    job_log(job, LOG_LEVEL_INFO, "cancelled");
    job->is_cancelled = true;
    if (job->state == JOB_RUNNING && job->call.slot)
        call_cancel(&job->call);
    else if (!job->errand.is_sent)
        job_expire(job);
}

/* A job that is here when a new cancel comes was sent before it, whatever two clocks say. */
void cancels_receive(struct worker *worker, const struct store_message *message)
{
    struct slice job_id = key_of(message->body);
    struct job *job;

    if (!slice_equal(message->topic, SLICE(TOPIC_CANCEL_JOB)) || job_id.size == 0)
        return;
    remember(worker, job_id, message->sent_wall_us);
    DL_FOREACH2(worker->jobs, job, all_next)
        if (slice_equal(key_of(job->id), job_id) && (!message->is_old || cancels_include(worker, job)))
            cancel_job(job);
}

void cancels_free(struct worker *worker)
{
    while (worker->cancels)
        forget(worker, worker->cancels);
}
