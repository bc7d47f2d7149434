#include "guest/meter.h"

#include "base/clock.h"
#include "guest/link.h"

#include <unistd.h>

/* /proc counts in hundredths of a second, so to look more often would show nothing new. */
enum {
    SHORTEST_WAIT_US = 10000
};

static void plan_check(struct meter *meter, uint64_t used_us)
{
    uint64_t cores = (uint64_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);

    meter->check_us = clock_now_us() + (int64_t)MAX((meter->limit_us - used_us) / cores, SHORTEST_WAIT_US);
}

struct meter meter_start(uint64_t limit_us)
{
    struct meter meter = {.limit_us = limit_us, .check_us = NEVER};

    if (limit_us > 0)
        plan_check(&meter, 0);
    return meter;
}

bool meter_check(struct meter *meter, const struct tree *tree)
{
    if (meter->check_us == NEVER || clock_now_us() < meter->check_us)
        return meter->exceeded;

    uint64_t used_us = tree_cpu_us(tree);

    meter->exceeded = used_us > meter->limit_us;
    if (meter->exceeded)
        meter->check_us = NEVER;
    else
        plan_check(meter, used_us);
    return meter->exceeded;
}
