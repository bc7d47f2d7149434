/* `idempotency_key`. The first job to claim a key in the store runs, and puts its result in place of the
 * claim before it answers. Any other job with that key waits for the result, or for the claim to go. */
#pragma once

#include "base/slice.h"

#include <stdint.h>

struct job;
struct worker;

/* Whether the job has a key that it has yet to win. */
bool idempotency_is_pending(const struct job *job);

/* Ends in job_go_on() if the job is to run, and otherwise in its answer. */
void idempotency_ask(struct job *job);

/* Returns true if this is the result of a job that won its key, and must be kept. job_deliver() is then
 * called again once the store has it. */
bool idempotency_keep(struct job *job, struct slice result, bool is_output);

/* Gives up the job's claim or wait. Harmless on a job that has none. */
void idempotency_withdraw(struct job *job);

/* Renews the claims that are due, or all if they are `doubted`. */
void idempotency_renew(struct worker *worker, int64_t now_us, bool doubted);

/* Hands back the jobs that wait for their key. */
void idempotency_drain(struct worker *worker);

/* Answers the jobs whose results the store has yet to confirm. */
void idempotency_close(struct worker *worker);
