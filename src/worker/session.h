/* Sessions: who has each one, and what becomes of its calls. The store holds a record for each session, which
 * names its owner or says how it was lost. A call enters the workspace if this worker is the owner, and is
 * otherwise sent there on an errand. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct job;
struct session;
struct worker;

/* Routes any job, and sets `is_in_session` if its session is for this pool to keep. Such a job may be left
 * with no rule, if its session can supply one. */
bool session_route(struct job *job, struct error *err);

/* Fails as routing did, if the job was left with no rule. */
bool session_check_rule(const struct job *job, struct error *err);

/* Finds the job's session, and then sees to the job. Nothing happens to it before this returns. */
void session_ask(struct job *job);

/* The same, for a job that came back from the supposed owner. */
void session_ask_again(struct job *job);

/* For a job that has entered the workspace: as pool_request(). */
bool session_request(struct job *job, struct error *err);

/* What a call is told when its session ends because of `reason`. */
void session_explain_loss(const char *reason, struct error *err);

/* Harmless on a job that has no session. */
void session_withdraw(struct job *job);

void sessions_review(struct worker *worker, int64_t now_us);

/* Writes this worker's records again, and gives up the sessions that others have declared lost meanwhile. */
void sessions_restore(struct worker *worker);

/* Ends this worker's sessions, and hands back the jobs that wait for the store. */
void sessions_close(struct worker *worker);
