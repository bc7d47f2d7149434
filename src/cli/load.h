/* A load generator: callers that each send a call to a queue, wait for its result, and send the next.
 * With a rate, calls are sent when they are due instead, each by a caller that is free. */
#pragma once

#include "base/slice.h"
#include "config/config.h"

struct load_plan {
    struct slice envelope;
    const char *expected_stdout; /* NULL accepts any successful result */
    size_t warmup_calls;
    size_t timed_calls;
    size_t callers;
    size_t rate;          /* calls a second, each timed from when it was due; 0 for no schedule */
    uint64_t pause_ms;    /* between a caller's result and its next call */
    uint64_t patience_ms; /* how long to go without any result */
};

struct load_outcome {
    int64_t
        *latencies_us;  /* one for each timed call, in no order; the caller frees it, after a failure too */
    int64_t elapsed_us; /* from the first timed call to the last one's result */
    size_t failures;    /* those of the warm-up too */
    struct error first_failure;
};

/* Returns once every call has a result. A call that fails is counted; a queue that fails is an error. */
bool load_run(const struct queue_config *queue, const struct load_plan *plan, struct load_outcome *outcome,
              struct error *err);
