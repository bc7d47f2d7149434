#include "guest/meter.h"

#include "base/clock.h"
#include "guest/cgroup.h"
#include "guest/link.h"

#include <unistd.h>

enum {
    /* /proc counts in hundredths of a second, so to look more often would show nothing new. */
    SHORTEST_WAIT_US = 10000,

    /* The cgroup's figure includes the fork server, which may be making the next call's process. */
    SERVER_ALLOWANCE_US = 50000,
};

struct meter meter_open(bool has_container_alone)
{
    int v1_fd = has_container_alone ? cgroup_open_v1("cpuacct/cpuacct.usage") : -1;
    int v2_fd = has_container_alone && v1_fd < 0 ? cgroup_open_v2("cpu.stat") : -1;

    return (struct meter){.v1_fd = v1_fd, .v2_fd = v2_fd, .check_us = NEVER};
}

/* The CPU time of all in the container but this process. */
static int64_t others_us(const struct meter *meter)
{
    uint64_t all_us = cgroup_read(meter->v1_fd, "") / 1000 + cgroup_read(meter->v2_fd, "usage_usec ");

    return (int64_t)all_us - clock_read_us(CLOCK_PROCESS_CPUTIME_ID);
}

static uint64_t with_unseen(const struct meter *meter, uint64_t seen_us)
{
    int64_t counted_us = others_us(meter) - meter->others_at_start_us - SERVER_ALLOWANCE_US;

    return MAX(seen_us, (uint64_t)MAX(counted_us, 0));
}

static void plan_check(struct meter *meter, uint64_t used_us)
{
    uint64_t cores = (uint64_t)MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);

    meter->check_us = clock_now_us() + (int64_t)MAX((meter->limit_us - used_us) / cores, SHORTEST_WAIT_US);
}

void meter_start(struct meter *meter, uint64_t limit_us)
{
    meter->limit_us = limit_us;
    meter->check_us = NEVER;
    meter->exceeded = false;
    if (limit_us == 0)
        return;
    meter->others_at_start_us = others_us(meter);
    plan_check(meter, 0);
}

bool meter_check(struct meter *meter, const struct tree *tree)
{
    if (meter->check_us == NEVER || clock_now_us() < meter->check_us)
        return meter->exceeded;

    uint64_t used_us = with_unseen(meter, tree_cpu_us(tree));

    meter->exceeded = used_us > meter->limit_us;
    if (meter->exceeded)
        meter->check_us = NEVER;
    else
        plan_check(meter, used_us);
    return meter->exceeded;
}

uint64_t meter_stop(struct meter *meter, const struct tree *tree)
{
    if (meter->limit_us == 0)
        return tree->cpu_us;

    uint64_t used_us = with_unseen(meter, tree->cpu_us);

    meter->exceeded |= used_us > meter->limit_us;
    return used_us;
}
