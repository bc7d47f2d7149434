#include "sandbox/sizing.h"

#include <math.h>

/* What the broker, the worker and the engine spend on a call, beyond what the guest reports. */
static const double OVERHEAD_CPU_US = 300;

/* The weight of the newest call in a typical figure. */
static const double LEARNING_RATE = 0.125;

void load_add(struct load *load, int64_t placed_at_us)
{
    load->running++;
    load->placed_at_sum_us += placed_at_us;
}

void load_remove(struct load *load, int64_t placed_at_us)
{
    load->running--;
    load->placed_at_sum_us -= placed_at_us;
}

void load_learn(struct load *load, int64_t wall_us, uint64_t cpu_us)
{
    double weight = load->typical_wall_us > 0 ? LEARNING_RATE : 1;

    load->typical_wall_us += weight * ((double)wall_us - load->typical_wall_us);
    load->typical_cpu_us += weight * ((double)cpu_us - load->typical_cpu_us);
}

/* The number of calls at once that would keep half the cores busy. Aiming at half makes it stable: on a
 * saturated machine calls take longer in proportion to their number, which then asks for fewer, not more. */
static double useful_slots(const struct load *load, unsigned cores, int64_t now_us)
{
    int64_t mean_age_us = load->running ? now_us - load->placed_at_sum_us / (int64_t)load->running : 0;
    double wall_us = fmax(load->typical_wall_us, (double)mean_age_us);

    return cores * wall_us / (2 * (load->typical_cpu_us + OVERHEAD_CPU_US));
}

size_t sizing_shortfall(const struct load *load, const struct capacity *capacity, size_t containers,
                        size_t waiting, int64_t now_us)
{
    double slots = (double)capacity->slots_per_container;

    /* Two calls to a core hide the round trips, and quotas must add up to the machine. */
    double useful = ceil(fmax(2.0 * capacity->cores, useful_slots(load, capacity->cores, now_us)) / slots);

    if (capacity->cores_per_container > 0)
        useful = fmax(useful, ceil(capacity->cores / capacity->cores_per_container));
    return (size_t)fmin(fmax(useful - (double)containers, 0), ceil((double)waiting / slots));
}
