#include "worker/session_private.h"

#include "base/clock.h"
#include "base/log.h"

/* A record is `ADDRESS NUMBER`, where the number tells the owner's claims apart, or this and a reason. */
#define LOST "lost: "

enum {
    HOUR_MS = 3600 * 1000,
    LOST_TTL_MS = 24 * HOUR_MS,
    CLAIM_TTL_MS = LOST_TTL_MS + 2 * HOUR_MS, /* renewed hourly, so that it outlasts a dead owner by a day */
};

static void set_record(struct session *session, char *record)
{
    free(session->record);
    session->record = record;
}

static void swap_record(struct session *session, const char *expected, const char *replacement,
                        struct store_wait *wait)
{
    bool is_lost = slice_starts_with(slice_of(replacement), SLICE(LOST));
    struct store_swap swap = {
        .key = slice_of(session->key),
        .expected = slice_of(expected),
        .replacement = slice_of(replacement),
        .ttl_ms = is_lost ? LOST_TTL_MS : CLAIM_TTL_MS,
        .restores = session->workspace,
    };

    store_forget(&session->wait);
    store_swap(session->worker->store, &swap, wait);
}

void record_loss(struct session *session, const char *why)
{
    AUTO_FREE char *record = workspace_is_used(session->workspace) ? mem_format(LOST "%s", why) : NULL;

    session_destroy_workspace(session, why);
    swap_record(session, session->record, record, NULL);
}

static void on_workspace_lost(void *context, const struct error *err)
{
    record_loss(context, err->message);
}

static void on_renewed(struct store_wait *wait, struct slice record, const struct error *err)
{
    struct session *session = CONTAINER_OF(wait, struct session, wait);

    if (err || slice_equal(record, slice_of(session->record)))
        return;
    log_warning("a session is given up: other workers took this one for dead");
    session_destroy_workspace(session, "its worker was out of touch for too long");
}

void record_renew(struct session *session, int64_t now_us, bool doubted)
{
    if (!doubted && now_us - session->since_us < HOUR_MS * US_PER_MS)
        return;
    session->since_us = now_us;
    session->wait.done = on_renewed;
    swap_record(session, NULL, session->record, &session->wait);
}

static void on_record(struct store_wait *wait, struct slice record, const struct error *err);

static void ask_store(struct session *session, const char *expected, const char *replacement)
{
    session->wait.done = on_record;
    swap_record(session, expected, replacement, &session->wait);
}

/* Fails with the job's answer, if it has one. */
static bool may_open(struct job *job, struct error *err)
{
    struct worker *worker = job->worker;

    err->kind = ERROR_NONE;
    if (job_closes_session(job) || job_is_second_hand(job))
        return false;
    if (builtin_traits(job->route.builtin)->purpose == BUILTIN_FOR_SESSION)
        return error_set(err, ERROR_TOOL_ERROR,
                         "there is no such session, and so no process: check `session_id`, and that the "
                         "tenant and user are those of the call that started it");
    return worker->state < WORKER_DRAINING && session_check_rule(job, err) &&
           workspace_has_room(worker->pool, job->route.target, err);
}

void record_consult(struct session *session)
{
    struct worker *worker = session->worker;
    struct error err;

    set_record(session, may_open(session->waiting, &err) ? worker_name_claim(worker) : NULL);
    ask_store(session, NULL, session->record);
}

static void open_workspace(struct session *session)
{
    struct job *job = session->waiting;
    const char *name = session->key + strlen(SESSION_KEY_PREFIX);
    struct error err = {0};

    session->workspace = job && may_open(job, &err) ? workspace_open(session->worker->pool, job->route.target,
                                                                     name, on_workspace_lost, session, &err)
                                                    : NULL;
    if (!session->workspace) {
        swap_record(session, session->record, NULL, NULL);
        if (err.kind)
            job_fail(job, &err);
        return;
    }
    session->worker->session_count++;
    session->opened_at_us = session->since_us = clock_now_us();
    session->policy = policy_ref(job->policy);
    session->rule = job->route.target;
    session->allows_file_tools = job->route.builtin == BUILTIN_SHELL || job->route.builtin == BUILTIN_PYTHON;
}

static void meet_no_session(struct session *session, struct job *job)
{
    struct error err;

    if (job_closes_session(job) && (session->closer == job || !job_is_second_hand(job)))
        job_answer(job, session->closer == job ? SLICE("{\"closed\":true}") : SLICE("{\"closed\":false}"));
    else if (may_open(job, &err))
        return; /* it came to the front after the question was put */
    else if (err.kind)
        job_fail(job, &err);
    else
        job_hand_back(job);
}

static void replace_record(struct session *session, const char *replacement)
{
    AUTO_FREE char *record = session->record;

    session->record = NULL;
    ask_store(session, record, replacement);
}

void record_remove(struct session *session, struct job *closer)
{
    session->closer = closer;
    replace_record(session, NULL);
}

static void meet_lost_session(struct session *session, struct job *job)
{
    struct error err;

    if (job_closes_session(job)) {
        record_remove(session, job);
        return;
    }
    session_explain_loss(session->record + strlen(LOST), &err);
    job_fail(job, &err);
}

static struct slice owner_in(const char *record)
{
    return (struct slice){record, (size_t)((strrchr(record, ' ') ?: record) - record)};
}

static void refuse_all(struct session *session, const struct error *cause)
{
    struct error err = *cause;

    error_wrap(&err, "cannot find the session");
    err.kind = ERROR_NO_CAPACITY;
    while (session->waiting)
        job_fail(session->waiting, &err);
}

static void on_owner_found(struct store_wait *wait, struct slice life, const struct error *err)
{
    struct session *session = CONTAINER_OF(wait, struct session, wait);

    session_changed(session);
    if (err)
        refuse_all(session, err);
    else if (life.size == 0)
        replace_record(session, LOST "its worker died");
    else
        session->owner = mem_format("%.*s", SLICE_ARG(owner_in(session->record)));
}

static void meet_record(struct session *session, struct job *job)
{
    struct store *store = session->worker->store;
    struct slice owner = owner_in(session->record);

    if (slice_starts_with(slice_of(session->record), SLICE(LOST))) {
        meet_lost_session(session, job);
    } else if (slice_equal(owner, slice_of(store->address))) {
        replace_record(session, LOST "it ended while the store was out of reach");
    } else {
        session->wait.done = on_owner_found;
        store_find_worker(store, owner, &session->wait);
    }
}

static void on_record(struct store_wait *wait, struct slice record, const struct error *err)
{
    struct session *session = CONTAINER_OF(wait, struct session, wait);
    bool has_claimed = session->record && slice_equal(record, slice_of(session->record));

    session_changed(session);
    set_record(session, mem_format("%.*s", SLICE_ARG(record)));
    if (err)
        refuse_all(session, err);
    else if (has_claimed)
        open_workspace(session);
    else if (session->waiting && record.size == 0)
        meet_no_session(session, session->waiting);
    else if (session->waiting)
        meet_record(session, session->waiting);
}

void record_abandon(struct session *session)
{
    if (session->wait.request && session->wait.done == on_record && session->record)
        swap_record(session, session->record, NULL, NULL);
}
