/* Holds a call to a limit on the CPU time of all its processes. */
#pragma once

#include "guest/tree.h"

struct meter {
    uint64_t limit_us;
    int64_t check_us; /* the earliest that the limit could be reached, or NEVER */
    bool exceeded;
};

/* A limit of 0 is none. */
struct meter meter_start(uint64_t limit_us);

/* Looks, if that is due, and returns whether the limit is exceeded. */
bool meter_check(struct meter *meter, const struct tree *tree);
