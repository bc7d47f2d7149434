#include "sandbox/sizing.h"

#include "base/clock.h"

#include <math.h>

static size_t divide_up(size_t amount, size_t unit)
{
    return (amount + unit - 1) / unit;
}

/* Two calls to a core hide the round trips, and quotas must add up to the machine. */
static size_t useful_containers(const struct capacity *capacity, size_t asleep)
{
    size_t slots = capacity->slots_per_container;
    size_t for_quotas =
        capacity->cores_per_container > 0 ? (size_t)ceil(capacity->cores / capacity->cores_per_container) : 0;

    return MAX(divide_up(2 * (size_t)capacity->cores + asleep, slots), for_quotas + asleep / slots);
}

size_t sizing_shortfall(const struct capacity *capacity, const struct demand *demand)
{
    size_t useful = useful_containers(capacity, demand->asleep);
    size_t needed = divide_up(demand->waiting, capacity->slots_per_container);

    if (demand->containers < useful)
        return MIN(useful - demand->containers, needed);

    /* Endless loops must not shut a short call out. One more comes after 1 s, the next after 4, then 9. */
    int64_t extra = (int64_t)(demand->containers - useful) + 1;

    return needed > 0 && demand->blocked_us >= extra * extra * US_PER_SECOND;
}
