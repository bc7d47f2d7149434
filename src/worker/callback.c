/* A job that has a webhook, up to its result. From there on, see webhook.h. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "wire/result.h"
#include "worker/notice.h"

enum {
    HANDOVER_MS = 10000,
    ID_DIGITS = 32,
};

/* A request on its way from a queue that has no broker to one that has. */
struct handover {
    struct addition addition;
    struct worker *worker;
    struct job *job; /* NULL once that has been answered, or is gone */
    struct timer *deadline;
    bool is_overdue;
    struct handover *prev, *next;
};

/* As in ai-parrot, the rule's wins. */
static char *url_of(const struct job *job)
{
    const struct rule *target = job->route.target;
    const struct rule *rule = job->route.rule;

    if (target && target->webhook)
        return target->webhook;
    return rule && rule->webhook ? rule->webhook : job->envelope.webhook;
}

bool callback_choose(struct job *job, struct error *err)
{
    char *text = url_of(job);
    struct webhook_url url;

    if (!text)
        return true;
    if (webhook_url_check(&job->worker->config->webhooks, text, &url, err))
        job->webhook = text;
    webhook_url_free(&url);
    return job->webhook;
}

void callback_announce(struct job *job)
{
    AUTO_BUF struct buf pending = {0};

    if (job->attempts > 0)
        return;
    job_write_pending(job, &pending);
    job->delivery->queue->ops->publish(job->delivery,
                                       &(struct message){MESSAGE_PENDING, job->id, job->reply_to,
                                                         buf_slice(&pending), job->is_from_stock_client});
}

/* The id is the same for every run of a request, and differs for another request with the same job id. */
void callback_write_notice(struct delivery *delivery, struct slice result, struct buf *envelope)
{
    const struct job *job = delivery->owner;
    AUTO_BUF struct buf identity = {0};
    char digest[DIGEST_TEXT_SIZE];

    buf_append(&identity, delivery->position);
    buf_append_byte(&identity, ' ');
    buf_append_number(&identity, delivery->enqueued_wall_us);
    buf_append_byte(&identity, ' ');
    buf_append(&identity, job->id);
    digest_text(digest, buf_slice(&identity));

    AUTO_FREE char *id = mem_format("msg_%.*s", ID_DIGITS, digest);

    notice_write(envelope, &(struct notice){id, job->webhook, clock_wall_us(), result},
                 buf_slice(&job->worker->config->webhooks.key));
}

void callback_withdraw(struct job *job)
{
    if (job->handover)
        job->handover->job = NULL;
    job->handover = NULL;
}

static void fail_handover(struct job *job, const struct error *cause)
{
    struct error err = *cause;

    if (err.kind != ERROR_TOO_LARGE)
        error_set(&err, ERROR_WEBHOOK, "the broker has not confirmed the call, which may or may not run: %s",
                  cause->message);
    job_fail(job, &err);
}

static void on_added(struct addition *addition, const struct error *err)
{
    AUTO_FREE struct handover *handover = CONTAINER_OF(addition, struct handover, addition);

    DL_DELETE(handover->worker->handovers, handover);
    timer_free(handover->deadline);
    if (handover->job && err)
        fail_handover(handover->job, err);
    else if (handover->job)
        job_answer_pending(handover->job);
}

static void give_up(void *context)
{
    struct handover *handover = context;
    struct error err;

    handover->is_overdue = true;
    error_set(&err, ERROR_UNAVAILABLE, "it did not answer in time");
    if (handover->job)
        fail_handover(handover->job, &err);
}

static struct queue *first_broker(const struct worker *worker)
{
    const struct source *source;

    LL_FOREACH(worker->sources, source)
        if (source->queue && source->queue->ops->add)
            return source->queue;
    return NULL;
}

bool callback_hand_over(struct job *job, struct error *err)
{
    struct worker *worker = job->worker;
    struct queue *queue = first_broker(worker);

    if (!queue)
        return error_set(
            err, ERROR_FORBIDDEN,
            "a call with `webhook_callback_url` needs a broker to hold it: send it to a worker that has "
            "one in `queues`, or leave the webhook out");
    if (!job_check_reply_to(queue, job->reply_to, err))
        return false;
    if (worker->state == WORKER_CLOSING || (worker->handovers && worker->handovers->is_overdue))
        return error_set(err, ERROR_WEBHOOK,
                         "%s cannot hold the call now, so it was not run: send it again later", queue->name);

    struct handover *handover = mem_alloc(sizeof(*handover));

    handover->addition.done = on_added;
    handover->worker = worker;
    handover->job = job;
    handover->deadline = timer_new(worker->loop, give_up, handover);
    timer_start(handover->deadline, HANDOVER_MS);
    DL_APPEND(worker->handovers, handover);
    job->handover = handover;
    lanes_move(job, JOB_DELIVERING);
    queue->ops->add(queue, &handover->addition, job->id, job->delivery->envelope);
    return true;
}

void callback_end_handovers(struct worker *worker)
{
    struct handover *handover;

    DL_FOREACH(worker->handovers, handover)
        give_up(handover);
}
