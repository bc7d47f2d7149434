/* Cancels. Each is broadcast through the store, and every worker remembers it, since the job may still be in
 * a queue. It is for the requests with that job id that were sent before it. */
#pragma once

#include "queues/store.h"

struct job;
struct worker;

#define TOPIC_CANCEL_JOB "cancel" /* the body is the job id */

/* Ignores other topics. */
void cancels_receive(struct worker *worker, const struct store_message *message);

/* Whether a job that has just been taken was cancelled in its queue. */
bool cancels_include(const struct worker *worker, const struct job *job);

void cancels_free(struct worker *worker);
