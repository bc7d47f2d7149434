/* How many containers are worth having for one set of callers. No I/O.
 *
 * A start costs as much CPU as 150 short calls, and calls that share too few cores all run into their
 * timeouts. So there are containers for enough calls to keep the cores busy, and for all that are asleep. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct capacity {
    unsigned cores;
    double cores_per_container; /* the CPU quota; 0 for none */
    size_t slots_per_container;
};

struct demand {
    size_t containers;  /* all of them full */
    size_t asleep;      /* calls there that are using no CPU */
    size_t waiting;     /* calls with no slot */
    int64_t blocked_us; /* how long since a waiting call last got one */
};

/* How many containers to add. */
size_t sizing_shortfall(const struct capacity *capacity, const struct demand *demand);
