/* Holds a call to a limit on the CPU time of all its processes. One meter serves call after call.
 *
 * Processes' own figures miss children whose parent told the kernel to discard them. Where a call has the
 * container to itself, the cgroup's figure catches those too. */
#pragma once

#include "guest/tree.h"

struct meter {
    int v1_fd, v2_fd; /* -1 if the cgroup is shared, or of the other version */
    uint64_t limit_us;
    int64_t others_at_start_us;
    int64_t check_us; /* the earliest that the limit could be reached, or NEVER */
    bool exceeded;
};

struct meter meter_open(bool has_container_alone);

/* A limit of 0 is none. */
void meter_start(struct meter *meter, uint64_t limit_us);

/* Looks, if that is due, and returns whether the limit is exceeded. */
bool meter_check(struct meter *meter, const struct tree *tree);

/* Returns the CPU time of a call whose processes are gone, and sets `exceeded`. */
uint64_t meter_stop(struct meter *meter, const struct tree *tree);
