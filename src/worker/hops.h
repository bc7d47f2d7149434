/* The envelope that goes on to another pool, and the record in it that stops loops.
 *
 * `forwarded_by` has an entry for each time that the call was forwarded: an array of marks, for the worker
 * that did it, the queues that it serves, and the place that it sent the call to. A mark is a short digest,
 * so that a tool which reads its envelope learns no addresses. */
#pragma once

#include "config/config.h"

#define HOPS_MEMBER "forwarded_by"

enum {
    MARK_SIZE = 17
};

/* One step, from this worker to one far pool. */
struct hop {
    char worker[MARK_SIZE];
    char target[MARK_SIZE];
    struct buf entry; /* for the record */
    bool is_own_queue;
};

/* `worker` is unique to this worker, which serves `queues`. */
void hop_init(struct hop *hop, const char *worker, const struct queue_config *queues, size_t queue_count,
              const struct remote *remote);
void hop_free(struct hop *hop);

/* Fails with ERROR_FORBIDDEN if the call would go round in a loop, or has come too far. */
bool hop_check(const struct hop *hop, const struct envelope *envelope, const struct rule *rule,
               struct error *err);

/* Appends the envelope as the far pool gets it. */
void hop_write_envelope(const struct hop *hop, const struct envelope *envelope, const struct rule *rule,
                        struct buf *out);
