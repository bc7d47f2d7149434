/* How many containers are worth having for one set of callers. No I/O.
 *
 * A start costs as much CPU as 150 short calls, so calls that wait only because the machine is busy get no
 * more containers. Calls that spend their time asleep do. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The calls of those callers: running now, and lately finished. A zeroed struct has seen none. */
struct load {
    size_t running;
    int64_t placed_at_sum_us; /* of those running */
    double typical_wall_us;
    double typical_cpu_us;
};

struct capacity {
    unsigned cores;
    double cores_per_container; /* the CPU quota; 0 for none */
    size_t slots_per_container;
};

void load_add(struct load *load, int64_t placed_at_us);
void load_remove(struct load *load, int64_t placed_at_us);

/* Notes a finished call. */
void load_learn(struct load *load, int64_t wall_us, uint64_t cpu_us);

/* How many containers to add to `containers`, all of them full, for `waiting` calls. */
size_t sizing_shortfall(const struct load *load, const struct capacity *capacity, size_t containers,
                        size_t waiting, int64_t now_us);
