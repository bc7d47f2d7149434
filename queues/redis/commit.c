/* Changing held jobs. An operation only notes on the hold what Redis should be told, so a later one replaces
 * an earlier one that has not left yet. Messages are the exception: each is sent. What is due goes to
 * commit.lua in numbered batches, one at a time. */
#include "base/log.h"
#include "queues/redis/internal.h"

#include <utlist.h>

enum {
    BATCH_BYTES = 1024 * 1024,

    /* What is unhurried waits this long for company, or until it has this much. */
    LINGER_MS = 8,
    COMPANY = 32,

    RETRY_MS = 500,
};

/* The letters are commit.lua's. */
enum outcome {
    OUTCOME_FELL_BACK = 'F',
    OUTCOME_RETRY = 'R',
    OUTCOME_LOST = 'L',
    OUTCOME_GONE = 'G',
};

static struct hold *hold_of(struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct hold, delivery);
}

static bool buries(enum verb verb)
{
    return verb == VERB_BURY || verb == VERB_BURY_SILENTLY;
}

static bool has_reply(enum verb verb)
{
    return verb == VERB_SETTLE || buries(verb);
}

static bool carries_envelope(enum verb verb)
{
    return buries(verb) || verb == VERB_REQUEUE;
}

static void hurry(void *context)
{
    struct redis_queue *queue = context;

    queue->commit.hurried = true;
    loop_defer(queue->loop, &queue->commit.flush);
}

static void make_due(struct hold *hold)
{
    struct redis_queue *queue = redis_queue_of(hold->delivery.queue);

    if (!hold->prev) {
        DL_APPEND(queue->commit.due, hold);
        queue->commit.due_count++;
    }
    if (!hold->delivery.unhurried || queue->commit.due_count >= COMPANY)
        hurry(queue);
    else if (!timer_is_set(queue->commit.linger))
        timer_start(queue->commit.linger, LINGER_MS);
}

static void leave_due(struct redis_queue *queue, struct hold *hold)
{
    if (!hold->prev)
        return;
    DL_DELETE(queue->commit.due, hold);
    queue->commit.due_count--;
    hold->prev = hold->next = NULL;
}

static void drop_letter(struct hold *hold, struct letter *letter)
{
    DL_DELETE(hold->letters, letter);
    hold->letter_bytes -= letter->message.body.size;
    free(letter);
}

void commit_free_hold(struct redis_queue *queue, struct hold *hold)
{
    leave_due(queue, hold);
    repeat_stop_pending(queue, hold);
    while (hold->letters)
        drop_letter(hold, hold->letters);
    buf_free(&hold->follow_up);
    free(hold->reply_bytes);
}

void commit_publish(struct delivery *delivery, const struct message *message)
{
    struct hold *hold = hold_of(delivery);
    struct letter *letter =
        mem_alloc(sizeof(*letter) + message->job_id.size + message->destination.size + message->body.size);
    char *at = letter->text;

    letter->message = *message;
    letter->message.job_id = slice_copy(&at, message->job_id);
    letter->message.destination = slice_copy(&at, message->destination);
    letter->message.body = slice_copy(&at, message->body);
    DL_APPEND(hold->letters, letter);
    hold->letter_bytes += message->body.size;
    if (!hold->was_refused)
        make_due(hold);
}

size_t commit_backlog(const struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct hold, delivery)->letter_bytes;
}

void commit_begin(struct delivery *delivery, unsigned attempt, bool awaited)
{
    struct hold *hold = hold_of(delivery);

    hold->attempts = attempt;
    hold->owes_begun = awaited;
    make_due(hold);
}

void commit_hand_back(struct delivery *delivery, struct slice job_id, unsigned attempts)
{
    struct hold *hold = hold_of(delivery);

    hold->verb = VERB_PARK;
    hold->reply.job_id = job_id;
    hold->attempts = attempts;
    make_due(hold);
}

void commit_settle(struct delivery *delivery, const struct reply *reply)
{
    struct hold *hold = hold_of(delivery);
    char *at = mem_resize(NULL, reply->job_id.size + reply->destination.size + reply->result.size + 1, 1);

    hold->verb = !reply->dead ? VERB_SETTLE : reply->silent ? VERB_BURY_SILENTLY : VERB_BURY;
    hold->reply = *reply;
    hold->reply_bytes = at;
    hold->reply.job_id = slice_copy(&at, reply->job_id);
    hold->reply.destination = slice_copy(&at, reply->destination);
    hold->reply.result = slice_copy(&at, reply->silent && !reply->dead ? SLICE("") : reply->result);
    if (reply->follow_up)
        reply->follow_up(delivery, reply->result, &hold->follow_up);
    repeat_stop_pending(redis_queue_of(delivery->queue), hold);
    make_due(hold);
}

static void complain(struct redis_queue *queue, struct slice outcomes, struct slice problem)
{
    if (slice_has(outcomes, OUTCOME_RETRY) && log_limit_allows(&queue->commit.complaints))
        log_warning("%s: cannot store a reply, and will keep trying: %.*s", queue->config->name,
                    SLICE_ARG(problem));
    else if (slice_has(outcomes, OUTCOME_FELL_BACK) && log_limit_allows(&queue->commit.complaints))
        log_warning("%s: a reply went to %s, because its reply_to is unusable: %.*s", queue->config->name,
                    queue->config->replies, SLICE_ARG(problem));
}

/* The hold's own change comes later, and deals with a lost lease or a retry. */
static void apply_letter(struct redis_queue *queue, struct hold *hold, struct letter *letter, char outcome)
{
    if (outcome == OUTCOME_RETRY)
        return;
    if (letter->message.repeated && outcome != OUTCOME_LOST && !has_reply(hold->verb))
        repeat_pending(queue, hold, &letter->message);
    drop_letter(hold, letter);
}

static void apply(struct redis_queue *queue, const struct change *change, char outcome)
{
    struct hold *hold = change->hold;

    if (change->letter) {
        apply_letter(queue, hold, change->letter, outcome);
        return;
    }
    hold->in_batch = false;
    hold->was_refused = outcome == OUTCOME_RETRY;
    if (hold->letters && !hold->was_refused)
        make_due(hold);
    if (outcome == OUTCOME_RETRY) {
        if (!timer_is_set(queue->commit.retry))
            timer_start(queue->commit.retry, RETRY_MS);
    } else if (outcome == OUTCOME_GONE) {
        hold->verb = VERB_REQUEUE;
        make_due(hold);
    } else if (outcome == OUTCOME_LOST) {
        if (has_reply(hold->verb) && !hold->reply.silent)
            log_job(LOG_LEVEL_WARNING, hold->reply.job_id, SLICE(""),
                    "its lease was lost, so its result is dropped");
        redis_queue_release(queue, hold);
    } else if (change->verb != VERB_HOLD) {
        if (hold->reply.repeated)
            repeat_reply(queue, hold);
        redis_queue_release(queue, hold);
    } else if (hold->owes_begun && hold->verb == VERB_HOLD && hold->attempts == change->attempts) {
        hold->owes_begun = false;
        queue->queue.events->begun(queue->queue.context, &hold->delivery);
    }
}

static bool check_answer(const struct commit *commit, const redisReply *reply, struct error *err)
{
    if (!redis_check(reply, err))
        return false;
    if (redis_text(redis_at(reply, 0)).size != commit->batch_size)
        return error_set(err, ERROR_SYSTEM, "the answer to a batch does not match it");
    return true;
}

static void on_committed(void *context, redisReply *reply)
{
    struct redis_queue *queue = context;
    struct commit *commit = &queue->commit;
    struct slice outcomes = redis_text(redis_at(reply, 0));
    struct error err;

    if (!check_answer(commit, reply, &err)) {
        redis_drop(queue->writer, &err);
        return;
    }
    complain(queue, outcomes, redis_text(redis_at(reply, 1)));
    for (size_t i = 0; i < commit->batch_size; i++)
        apply(queue, &commit->batch[i], outcomes.data[i]);
    commit->batch_size = 0;
    loop_defer(queue->loop, &commit->flush);
    redis_queue_check_closing(queue);
}

static size_t argument_count(enum verb verb)
{
    return 3 + (has_reply(verb) || verb == VERB_PUBLISH ? 4 : 0) + (verb == VERB_REQUEUE ? 2 : 0) +
           (carries_envelope(verb) ? 1 : 0);
}

static void add_change(struct redis *writer, const struct change *change)
{
    const struct hold *hold = change->hold;
    char verb = (char)change->verb;

    redis_add(writer, (struct slice){&verb, 1});
    redis_add(writer, hold->delivery.position);
    redis_add_number(writer, (int64_t)change->attempts + 1);
    if (has_reply(change->verb)) {
        redis_add(writer, hold->reply.job_id);
        redis_add(writer, hold->reply.destination);
        redis_add(writer, hold->reply.result);
        redis_add(writer, buf_slice(&hold->follow_up));
    }
    if (change->letter) {
        const struct message *message = &change->letter->message;

        redis_add(writer, message->job_id);
        redis_add(writer, message->destination);
        redis_add(writer, message->body);
        redis_add_text(writer, message->kind == MESSAGE_PENDING ? "pending" : "event");
    }
    if (change->verb == VERB_REQUEUE) {
        redis_add(writer, hold->reply.job_id);
        redis_add(writer, hold->delivery.reply_to);
    }
    if (carries_envelope(change->verb))
        redis_add(writer, hold->delivery.envelope);
}

static void send_batch(struct redis_queue *queue)
{
    const struct commit *commit = &queue->commit;
    const struct hold *lowest = commit->batch[0].hold;
    const struct hold *highest = lowest;
    struct redis *writer = queue->writer;
    size_t count = 6;

    for (size_t i = 0; i < commit->batch_size; i++) {
        const struct hold *hold = commit->batch[i].hold;

        lowest = entry_id_is_before(hold->id, lowest->id) ? hold : lowest;
        highest = entry_id_is_before(highest->id, hold->id) ? hold : highest;
        count += argument_count(commit->batch[i].verb);
    }
    redis_queue_eval(queue, writer, SCRIPT_COMMIT, count, on_committed);
    redis_add_number(writer, commit->batch_number);
    redis_add(writer, lowest->delivery.position);
    redis_add(writer, highest->delivery.position);
    redis_add_number(writer, (int64_t)commit->batch_size);
    redis_add_number(writer, queue->reply_ttl_ms);
    redis_add_number(writer, oldest_reply_ms(queue));
    for (size_t i = 0; i < commit->batch_size; i++)
        add_change(writer, &commit->batch[i]);
}

/* One place is kept for the change that follows a hold's messages. */
static bool has_room(const struct commit *commit, size_t bytes)
{
    return commit->batch_size < BATCH_CHANGES - 1 && bytes < BATCH_BYTES;
}

/* Adds a hold's messages to the batch, and then its own change. If some must wait for another batch, that
 * change only renews the lease. */
static void enlist(struct redis_queue *queue, struct hold *hold, size_t *bytes)
{
    struct commit *commit = &queue->commit;
    struct letter *letter = hold->letters;

    leave_due(queue, hold);
    for (; letter && has_room(commit, *bytes); letter = letter->next) {
        commit->batch[commit->batch_size++] = (struct change){hold, VERB_PUBLISH, hold->attempts, letter};
        *bytes += letter->message.body.size;
    }
    hold->in_batch = true;
    commit->batch[commit->batch_size++] =
        (struct change){hold, letter ? VERB_HOLD : hold->verb, hold->attempts, NULL};
    *bytes += hold->reply.result.size + hold->follow_up.size +
              (carries_envelope(hold->verb) ? hold->delivery.envelope.size : 0);
}

static void flush(void *context)
{
    struct redis_queue *queue = context;
    struct commit *commit = &queue->commit;
    size_t bytes = 0;

    if (!commit->due || !commit->hurried || commit->batch_size > 0 || !redis_is_up(queue->writer))
        return;
    while (commit->due && has_room(commit, bytes))
        enlist(queue, commit->due, &bytes);
    commit->hurried = commit->due;
    timer_stop(commit->linger);
    commit->batch_number++;
    send_batch(queue);
}

/* Renews every lease, which for a reply that could not be stored means trying again. */
static void renew(void *context)
{
    struct redis_queue *queue = context;

    for (struct hold *hold = queue->holds; hold; hold = hold->hh.next)
        if (!hold->in_batch || hold->verb == VERB_HOLD)
            make_due(hold);
}

void commit_resume(struct redis_queue *queue)
{
    if (queue->commit.batch_size > 0)
        send_batch(queue);
    renew(queue);
}

void commit_init(struct redis_queue *queue)
{
    struct commit *commit = &queue->commit;

    commit->flush = (struct deferred){.run = flush, .context = queue};
    commit->linger = timer_new(queue->loop, hurry, queue);
    commit->retry = timer_new(queue->loop, renew, queue);
    commit->renew = timer_new(queue->loop, renew, queue);
    timer_repeat(commit->renew, (uint64_t)MAX(queue->lease_ms / 3, 1));
}

void commit_free(struct redis_queue *queue)
{
    loop_cancel(queue->loop, &queue->commit.flush);
    timer_free(queue->commit.linger);
    timer_free(queue->commit.retry);
    timer_free(queue->commit.renew);
}
