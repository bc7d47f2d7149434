#include "worker/session_private.h"

#include "base/clock.h"

#include <stdio.h>

#define CLOSED "it was closed"

enum {
    FORGET_OWNER_US = 60 * US_PER_SECOND
};

void session_explain_loss(const char *reason, struct error *err)
{
    if (strcmp(reason, CLOSED) == 0)
        error_set(err, ERROR_SESSION_LOST, "the session was closed before the call had ended");
    else
        error_set(
            err, ERROR_SESSION_LOST,
            "the session is lost, and its workspace with it (%s); call `session_close` to use its id again, "
            "or choose another",
            reason);
}

void session_destroy_workspace(struct session *session, const char *why)
{
    struct workspace *workspace = session->workspace;
    struct error reason;

    session->workspace = NULL;
    session->worker->session_count--;
    error_set(&reason, ERROR_SANDBOX, "%s", why);
    workspace_close(workspace, &reason);
    session_explain_loss(why, &reason);
    while (session->entered)
        job_fail(session->entered, &reason);
    store_forget(&session->wait);
    policy_unref(session->policy);
    session->policy = NULL;
    session_changed(session);
    worker_changed(session->worker);
}

static bool check_fit(const struct session *session, const struct job *job, struct error *err)
{
    const struct rule *own = job->route.target;
    enum builtin builtin = job->route.builtin;

    if (builtin_traits(builtin)->purpose == BUILTIN_FOR_FILES && !session->allows_file_tools)
        return session_check_rule(job, err);
    return builtin_follows_session(builtin) || strcmp(own->spec->digest, session->rule->spec->digest) == 0 ||
           error_set(
               err, ERROR_SESSION_CONFLICT,
               "the session has the container of the rule `%s`, and the rule `%s` asks for another kind: "
               "use another `session_id`, or give the two rules the same options",
               session->rule->key, own->key);
}

static void leave_line(struct job *job)
{
    DL_DELETE2(job->session->waiting, job, session_prev, session_next);
    job->session = NULL;
}

static void enter(struct session *session, struct job *job)
{
    struct error err;

    if (!check_fit(session, job, &err)) {
        job_fail(job, &err);
        return;
    }
    if (builtin_follows_session(job->route.builtin))
        job->route.target = session->rule;
    leave_line(job);
    job->session = session;
    job->has_entered = true;
    session->entered_count++;
    DL_APPEND2(session->entered, job, session_prev, session_next);
    job_run_here(job);
}

bool session_request(struct job *job, struct error *err)
{
    if (job->session->workspace) {
        workspace_request(job->session->workspace, &job->ticket, &job->call);
        return true;
    }
    session_explain_loss("it ended while the call ran", err);
    return false;
}

static void forget_owner(struct session *session)
{
    free(session->owner);
    session->owner = NULL;
}

/* The calls ahead of it were meant for this workspace, and must not open another. */
static void close_workspace(struct session *session, struct job *closer)
{
    struct error err;

    session_destroy_workspace(session, CLOSED);
    session_explain_loss(CLOSED, &err);
    while (session->waiting != closer)
        job_fail(session->waiting, &err);
    record_remove(session, closer);
}

/* Calls wait here for a slot, where they take none of the worker's `concurrency`. Those that end things pass.
 */
static void let_in(struct session *session)
{
    struct job *job;
    struct job *next;

    DL_FOREACH_SAFE2(session->waiting, job, next, session_next) {
        if (job_closes_session(job)) {
            close_workspace(session, job);
            return;
        }
        if (job->route.builtin == BUILTIN_PROCESS_KILL ||
            session->entered_count < (size_t)session->rule->session_spec->calls_per_container)
            enter(session, job);
    }
}

/* For a session that is not this worker's. Returns false if the job has to wait for the store. */
static bool send_on(struct session *session, struct job *job)
{
    if (!session->owner) {
        if (!session->wait.request)
            record_consult(session);
        return false;
    }
    session->since_us = clock_now_us();
    if (job_is_second_hand(job)) {
        job_hand_back(job);
    } else {
        leave_line(job);
        job_run_elsewhere(job, session->owner);
    }
    return true;
}

static void discard(struct session *session)
{
    HASH_DEL(session->worker->sessions, session);
    loop_cancel(session->worker->loop, &session->turn);
    store_forget(&session->wait);
    free(session->id);
    free(session->tenant);
    free(session->record);
    free(session->owner);
    free(session);
}

static void take_turn(void *context)
{
    struct session *session = context;

    if (session->workspace)
        let_in(session);
    while (session->waiting)
        if (session->workspace || !send_on(session, session->waiting))
            return;
    if (session->workspace && !session->entered && !workspace_is_used(session->workspace))
        record_loss(session, "no call ran in it");
    if (!session->workspace && !session->owner && !session->wait.request)
        discard(session);
}

static struct session *session_of(const struct job *job)
{
    struct session *session;
    char name[DIGEST_TEXT_SIZE];
    char key[sizeof(session->key)];

    envelope_scope_name(&job->envelope, job->envelope.session_id, name);
    snprintf(key, sizeof(key), SESSION_KEY_PREFIX "%s", name);
    HASH_FIND_STR(job->worker->sessions, key, session);
    if (session)
        return session;
    session = mem_alloc(sizeof(*session));
    session->worker = job->worker;
    session->id = mem_strdup(job->envelope.session_id);
    session->tenant = job->envelope.tenant ? mem_strdup(job->envelope.tenant) : NULL;
    memcpy(session->key, key, sizeof(key));
    session->turn = (struct deferred){.run = take_turn, .context = session};
    HASH_ADD_STR(job->worker->sessions, key, session);
    return session;
}

/* A job that has been tried before may be here because the owner died. */
void session_ask(struct job *job)
{
    struct session *session = session_of(job);

    if (job->attempts > 0)
        forget_owner(session);
    job->session = session;
    DL_APPEND2(session->waiting, job, session_prev, session_next);
    lanes_move(job, JOB_ASKING);
    session_changed(session);
}

void session_ask_again(struct job *job)
{
    session_ask(job);
    forget_owner(job->session);
}

void session_withdraw(struct job *job)
{
    struct session *session = job->session;

    if (!session)
        return;
    session->entered_count -= job->has_entered;
    if (job->has_entered)
        DL_DELETE2(session->entered, job, session_prev, session_next);
    else
        leave_line(job);
    if (session->closer == job)
        session->closer = NULL;
    job->session = NULL;
    job->has_entered = false;
    session_changed(session);
}

static void review_line(struct session *session)
{
    struct job *job;
    struct job *next;

    DL_FOREACH_SAFE2(session->waiting, job, next, session_next)
        if (!job_expire(job) && job_is_unwanted(job))
            job_hand_back(job);
}

void sessions_review(struct worker *worker, int64_t now_us)
{
    for (struct session *session = worker->sessions; session; session = session->hh.next) {
        review_line(session);
        if (session->workspace)
            record_renew(session, now_us, false);
        if (session->owner && now_us - session->since_us > FORGET_OWNER_US) {
            forget_owner(session);
            session_changed(session);
        }
    }
}

void sessions_restore(struct worker *worker)
{
    for (struct session *session = worker->sessions; session; session = session->hh.next)
        if (session->workspace)
            record_renew(session, clock_now_us(), true);
}

void sessions_close(struct worker *worker)
{
    while (worker->sessions) {
        struct session *session = worker->sessions;

        if (session->workspace)
            record_loss(session, "its worker was stopped");
        else
            record_abandon(session);
        while (session->waiting)
            job_hand_back(session->waiting);
        discard(session);
    }
}
