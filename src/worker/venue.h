/* Where a routed job's call runs: in the pool, in its session's workspace, or at a far pool. */
#pragma once

#include "base/error.h"

#include <stdint.h>

struct job;

struct venue {
    /* Once, before the job is lined up. Fails if it cannot run there. */
    bool (*prepare)(struct job *job, struct error *err);

    /* Asks for a place. Its call's `placed` or `refused` follows, and never from inside this. */
    bool (*request)(struct job *job, struct error *err);

    /* For a job that is placed. */
    void (*start)(struct job *job);

    /* Takes back the request. Harmless if there is none. */
    void (*withdraw)(struct job *job);

    /* For a job that waits: whether the venue is out of reach, and whether it cannot keep up. */
    bool (*is_held_up)(const struct job *job);
    bool (*is_stalled)(const struct job *job, int64_t now_us);
};

/* A job with no rule counts as the pool's. */
const struct venue *venue_of(const struct job *job);
