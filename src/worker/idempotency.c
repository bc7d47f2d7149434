#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "wire/fingerprint.h"
#include "wire/result.h"

/* A record is the call's fingerprint and a space; then `running ADDRESS NUMBER`, or the ToolResult. */
#define KEY_PREFIX "once:"

enum {
    RESULT_TTL_MS = 24 * 3600 * 1000,
    RENEWALS_PER_LIFE = 4,
    FIRST_PAUSE_MS = 2,
    LONGEST_PAUSE_MS = 250,
};

enum claim_state {
    CLAIM_WANTED,
    CLAIM_HELD,
    CLAIM_KEEPING, /* the result is on its way to the store */
    CLAIM_OVER,
};

struct claim {
    struct job *job;
    enum claim_state state;
    char *key;
    char *record;
    struct store_wait wait;
    struct timer *pause;
    uint64_t pause_ms;
    int64_t renewed_at_us;
    struct buf kept; /* the record with the result */
    bool is_output;
    struct claim *prev, *next;
};

static int64_t life_ms(const struct worker *worker)
{
    return (int64_t)(worker->config->store.life_seconds * 1000);
}

static void swap(struct claim *claim, struct store_swap change, struct store_wait *wait)
{
    change.key = slice_of(claim->key);
    store_forget(&claim->wait);
    store_swap(claim->job->worker->store, &change, wait);
}

static void write_claim(struct claim *claim, struct store_wait *wait)
{
    claim->renewed_at_us = clock_now_us();
    swap(claim,
         (struct store_swap){.replacement = slice_of(claim->record),
                             .ttl_ms = life_ms(claim->job->worker),
                             .restores = claim->state == CLAIM_HELD},
         wait);
}

static void ask(void *context)
{
    struct claim *claim = context;

    if (!job_expire(claim->job))
        write_claim(claim, &claim->wait);
}

static void answer_again(struct job *job, struct slice first)
{
    AUTO_BUF struct buf result = {0};

    job->worker->stats.repeats++;
    result_repeat(&result, first, slice_head(job->id, ENVELOPE_MAX_NAME_BYTES));
    job_deliver(job, buf_slice(&result), job_gives_output(job), false);
}

static void on_record(struct store_wait *wait, struct slice record, const struct error *cause)
{
    struct claim *claim = CONTAINER_OF(wait, struct claim, wait);
    struct job *job = claim->job;
    struct slice result;
    struct error err;

    if (cause) {
        error_set(&err, ERROR_NO_CAPACITY, "cannot look up the `idempotency_key`: %s", cause->message);
        job_fail(job, &err);
    } else if (slice_equal(record, slice_of(claim->record))) {
        claim->state = CLAIM_HELD;
        job_go_on(job);
    } else if (!slice_starts_with(record, slice_head(slice_of(claim->record), DIGEST_TEXT_SIZE))) {
        error_set(
            &err, ERROR_BAD_ENVELOPE,
            "this `idempotency_key` was used for another tool or other arguments: give each call its own");
        job_fail(job, &err);
    } else if (json_parse(slice_after(record, DIGEST_TEXT_SIZE), &result, &err)) {
        answer_again(job, result);
    } else {
        timer_back_off(claim->pause, &claim->pause_ms, LONGEST_PAUSE_MS);
    }
}

/* A forwarded call's key is for the far pool, and a second-hand call's has been seen to by its sender. */
bool idempotency_is_pending(const struct job *job)
{
    return job->envelope.idempotency_key && !job->claim && !job_is_second_hand(job) && !job_is_forwarded(job);
}

void idempotency_ask(struct job *job)
{
    struct worker *worker = job->worker;
    char digest[DIGEST_TEXT_SIZE];
    struct error err;

    if (!worker_has_store(worker, "`idempotency_key`", &err)) {
        job_fail(job, &err);
        return;
    }

    struct claim *claim = mem_alloc(sizeof(*claim));
    AUTO_FREE char *name = worker_name_claim(worker);

    claim->job = job;
    envelope_scope_name(&job->envelope, job->envelope.idempotency_key, digest);
    claim->key = mem_format(KEY_PREFIX "%s", digest);
    envelope_fingerprint(&job->envelope, digest);
    claim->record = mem_format("%s running %s", digest, name);
    claim->wait.done = on_record;
    claim->pause = timer_new(worker->loop, ask, claim);
    claim->pause_ms = FIRST_PAUSE_MS;
    DL_APPEND(worker->claims, claim);
    job->claim = claim;
    lanes_move(job, JOB_CLAIMING);
    write_claim(claim, &claim->wait);
}

/* A refusal is not the result of a run, so the caller may mend the call and use the key again. */
static bool is_worth_keeping(struct slice result)
{
    struct slice metadata = json_get(result, "metadata");

    return json_get(metadata, "error_kind").size == 0 ||
           (json_count(json_get(metadata, "attempt")) > 0 && !json_is_true(json_get(metadata, "retryable")));
}

static void deliver(struct claim *claim)
{
    AUTO_BUF struct buf kept = claim->kept;

    claim->kept = (struct buf){0};
    claim->state = CLAIM_OVER;
    job_deliver(claim->job, slice_after(buf_slice(&kept), DIGEST_TEXT_SIZE), claim->is_output, false);
}

static void on_kept(struct store_wait *wait, UNUSED struct slice record, const struct error *err)
{
    struct claim *claim = CONTAINER_OF(wait, struct claim, wait);

    if (err)
        job_log(claim->job, LOG_LEVEL_WARNING, "its result is not kept for its key: %s", err->message);
    deliver(claim);
}

bool idempotency_keep(struct job *job, struct slice result, bool is_output)
{
    struct claim *claim = job->claim;

    if (!claim || claim->state != CLAIM_HELD || !is_worth_keeping(result))
        return false;
    buf_append(&claim->kept, slice_head(slice_of(claim->record), DIGEST_TEXT_SIZE));
    buf_append(&claim->kept, result);
    claim->is_output = is_output;
    claim->wait.done = on_kept;
    claim->state = job->worker->state == WORKER_CLOSING ? CLAIM_OVER : CLAIM_KEEPING;
    swap(claim,
         (struct store_swap){.expected = slice_of(claim->record),
                             .replacement = buf_slice(&claim->kept),
                             .ttl_ms = RESULT_TTL_MS,
                             .or_absent = true},
         claim->state == CLAIM_KEEPING ? &claim->wait : NULL);
    return claim->state == CLAIM_KEEPING;
}

void idempotency_withdraw(struct job *job)
{
    struct claim *claim = job->claim;

    if (!claim)
        return;
    if (claim->state == CLAIM_HELD || (claim->state == CLAIM_WANTED && claim->wait.request))
        swap(claim, (struct store_swap){.expected = slice_of(claim->record)}, NULL);
    store_forget(&claim->wait);
    DL_DELETE(job->worker->claims, claim);
    timer_free(claim->pause);
    buf_free(&claim->kept);
    free(claim->key);
    free(claim->record);
    free(claim);
    job->claim = NULL;
}

void idempotency_renew(struct worker *worker, int64_t now_us, bool doubted)
{
    struct claim *claim;

    DL_FOREACH(worker->claims, claim)
        if (claim->state == CLAIM_HELD &&
            (doubted || now_us - claim->renewed_at_us >= life_ms(worker) * US_PER_MS / RENEWALS_PER_LIFE))
            write_claim(claim, NULL);
}

void idempotency_drain(struct worker *worker)
{
    struct claim *claim;
    struct claim *next;

    DL_FOREACH_SAFE(worker->claims, claim, next)
        if (claim->state == CLAIM_WANTED)
            job_hand_back(claim->job);
}

void idempotency_close(struct worker *worker)
{
    struct claim *claim;
    struct claim *next;

    DL_FOREACH_SAFE(worker->claims, claim, next)
        if (claim->state == CLAIM_KEEPING)
            deliver(claim);
}
