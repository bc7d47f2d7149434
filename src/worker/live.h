/* A job's live output: gathers it into events, and publishes those within bounds. The call is never slowed
 * for its reader's sake. What does not fit is dropped, which the offsets show. */
#pragma once

#include "base/slice.h"

#include <stdint.h>

struct job;

/* Each does nothing unless the job asked for events. */

/* For a job that is about to be started in a sandbox, or sent to another worker. */
void live_begin(struct job *job);

/* Passes on the event of a session's owner, which numbers attempts as this worker does. */
void live_relay(struct job *job, struct slice event);

/* Likewise for a far pool, whose attempts follow on from those before the call was sent there. */
void live_relay_far(struct job *job, struct slice event);

/* Each frees what live_begin() made. The first publishes what was held back, and so must come before the job
 * is settled or handed back. */
void live_end(struct job *job);
void live_discard(struct job *job);
