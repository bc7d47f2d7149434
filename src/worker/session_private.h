/* What the files of sessions share: session.c sees to a session's jobs, and session_record.c settles with the
 * store who its owner is. */
#pragma once

#include "sandbox/workspace.h"
#include "worker/worker_private.h"

#define SESSION_KEY_PREFIX "session:"

/* What this worker knows of a session. With neither `workspace` nor `owner`, it has to ask the store, which
 * it does for one job at a time. */
struct session {
    struct worker *worker;
    char key[sizeof(SESSION_KEY_PREFIX) + DIGEST_TEXT_SIZE];
    char *id;     /* as the caller gave it */
    char *tenant; /* may be NULL */
    struct job *waiting;
    struct deferred turn;
    struct store_wait wait;
    char *record;       /* the last that was read, or the claim that is being made or holds */
    int64_t since_us;   /* when `owner` was last used, or the claim last written */
    struct job *closer; /* the `session_close` for which the record is being removed */

    char *owner; /* the address of another worker */

    struct workspace *workspace;
    int64_t opened_at_us;
    struct job *entered;
    size_t entered_count;
    struct policy *policy;
    const struct rule *rule;
    bool allows_file_tools; /* whatever the rules say, since a built-in opened it */

    UT_hash_handle hh;
};

static inline void session_changed(struct session *session)
{
    loop_defer(session->worker->loop, &session->turn);
}

static inline bool job_closes_session(const struct job *job)
{
    return job->route.builtin == BUILTIN_SESSION_CLOSE;
}

/* session.c */

/* Fails the jobs that have entered, and leaves the record as it is. */
void session_destroy_workspace(struct session *session, const char *why);

/* session_record.c */

/* Asks the store on behalf of the first job in line. That ends with a workspace, an owner, or its answer. */
void record_consult(struct session *session);

/* Removes the record that was last read or written, and then answers `closer`. */
void record_remove(struct session *session, struct job *closer);

/* Destroys the workspace, and puts the reason on record if anything was in it. */
void record_loss(struct session *session, const char *why);

/* Writes the claim again if it is time to, or else if it is `doubted`. */
void record_renew(struct session *session, int64_t now_us, bool doubted);

/* Takes back a claim that is under way. */
void record_abandon(struct session *session);
