#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "worker/inbox.h"

enum {
    ASK_EVERY_US = 1000 * US_PER_MS
};

static struct job *job_of(struct errand *errand)
{
    return CONTAINER_OF(errand, struct job, errand);
}

static void tell_owner(struct job *job, const char *topic, struct store_wait *wait)
{
    struct store_message message = {.topic = slice_of(topic)};
    AUTO_BUF struct buf head = {0};

    buf_append_byte(&head, '{');
    json_put_number(&head, "id", job->errand.id);
    if (slice_equal(message.topic, SLICE(TOPIC_CALL))) {
        json_key(&head, "job_id");
        json_quote(&head, slice_head(job->id, ENVELOPE_MAX_NAME_BYTES));
        json_put_number(&head, "attempts", job->attempts - 1);
        json_put_number(&head, "enqueued_us", job->delivery->enqueued_wall_us);
        message.body = job->envelope.json;
    }
    buf_append_byte(&head, '}');
    message.head = buf_slice(&head);
    job->errand.asked_at_us = clock_now_us();
    store_send(job->worker->store, slice_of(job->errand.owner), &message, wait);
}

static void finish(struct job *job)
{
    struct errand *errand = &job->errand;

    HASH_DEL(job->worker->errands, errand);
    store_forget(&errand->wait);
    free(errand->owner);
    *errand = (struct errand){0};
}

static void come_back(struct job *job, bool may_have_run)
{
    finish(job);
    job->attempts -= !may_have_run;
    session_ask_again(job);
}

/* An owner that stops sends its last results and then goes, so one failed question proves nothing. */
static void on_asked(struct store_wait *wait, struct slice reached, const struct error *err)
{
    struct errand *errand = CONTAINER_OF(wait, struct errand, wait);

    if (err)
        return;
    if (reached.size == 0 && errand->found_gone)
        come_back(job_of(errand), true);
    else
        errand->found_gone = reached.size == 0;
}

/* The store is slow only after an outage, in which the call may have arrived. Later questions settle that. */
static void on_sent(struct store_wait *wait, struct slice reached, const struct error *err)
{
    struct errand *errand = CONTAINER_OF(wait, struct errand, wait);
    bool is_prompt = clock_now_us() - errand->asked_at_us < ASK_EVERY_US;

    wait->done = on_asked;
    if (!err && reached.size == 0 && is_prompt)
        come_back(job_of(errand), false);
}

void errand_begin(struct job *job, const char *owner)
{
    struct errand *errand = &job->errand;

    *errand = (struct errand){.id = ++job->worker->errand_count, .owner = mem_strdup(owner)};
    HASH_ADD(hh, job->worker->errands, id, sizeof(errand->id), errand);
    lanes_move(job, JOB_AWAY);
    job_record_attempt(job);
}

void errand_send(struct job *job)
{
    job->attempts++;
    job->errand.is_sent = true;
    job->errand.wait.done = on_sent;
    tell_owner(job, TOPIC_CALL, &job->errand.wait);
}

void errand_withdraw(struct job *job)
{
    if (job->errand.is_sent)
        tell_owner(job, TOPIC_CANCEL, NULL);
    if (job->errand.id)
        finish(job);
}

static void deliver(struct job *job, const struct store_message *message)
{
    struct slice result;
    struct error err;

    if (!json_parse(message->body, &result, &err)) {
        come_back(job, true);
        return;
    }
    finish(job);
    job_deliver(job, result, json_is_true(json_get(message->head, "is_output")),
                json_is_true(json_get(message->head, "dead")));
}

void errands_receive(struct worker *worker, const struct store_message *message)
{
    int64_t id = json_count(json_get(message->head, "id"));
    struct errand *errand;

    HASH_FIND(hh, worker->errands, &id, sizeof(id), errand);
    if (!errand || !errand->is_sent || !slice_equal(message->from, slice_of(errand->owner)))
        return;
    if (slice_equal(message->topic, SLICE(TOPIC_RESULT)))
        deliver(job_of(errand), message);
    else if (slice_equal(message->topic, SLICE(TOPIC_EVENT)))
        live_relay(job_of(errand), message->body);
    else if (slice_equal(message->topic, SLICE(TOPIC_DECLINED)))
        come_back(job_of(errand), false);
    else if (slice_equal(message->topic, SLICE(TOPIC_UNKNOWN)))
        come_back(job_of(errand), true);
}

void errands_review(struct worker *worker, int64_t now_us)
{
    for (struct errand *errand = worker->errands; errand; errand = errand->hh.next)
        if (errand->is_sent && !errand->wait.request && now_us - errand->asked_at_us >= ASK_EVERY_US)
            tell_owner(job_of(errand), TOPIC_ASK, &errand->wait);
}

void errands_close(struct worker *worker, const struct error *reason)
{
    while (worker->errands) {
        struct job *job = job_of(worker->errands);

        errand_withdraw(job);
        job->call.events->ended(&job->call, reason);
    }
}
