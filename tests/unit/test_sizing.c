#include "sandbox/sizing.h"
#include "tests/unit/unit.h"

static const struct capacity two_cores = {.cores = 2, .slots_per_container = 1};

/* `running` calls, all placed at time 0, after others that were alike. */
static struct load load_of(size_t running, int64_t wall_us, uint64_t cpu_us)
{
    struct load load = {0};

    load_learn(&load, wall_us, cpu_us);
    while (running-- > 0)
        load_add(&load, 0);
    return load;
}

TEST(a_first_call_gets_one_container)
{
    ck_assert_uint_eq(sizing_shortfall(&(struct load){0}, &two_cores, 0, 1, 0), 1);
}

TEST(a_saturated_machine_gets_no_more)
{
    for (size_t containers = 4; containers < 64; containers++) {
        struct load load = load_of(containers, (int64_t)containers * 1000 / 2, 700);

        ck_assert_uint_eq(sizing_shortfall(&load, &two_cores, containers, 1000, 500), 0);
    }
}

TEST(quotas_add_up_to_the_machine)
{
    struct capacity tenth = {.cores = 2, .cores_per_container = 0.1, .slots_per_container = 1};
    struct load load = load_of(4, 1000, 700);

    ck_assert_uint_eq(sizing_shortfall(&load, &tenth, 4, 60, 500), 16);
}

TEST(calls_that_turn_out_long_get_more)
{
    struct load load = load_of(4, 1000, 700);

    ck_assert_uint_eq(sizing_shortfall(&load, &two_cores, 4, 60, 1000), 0);
    ck_assert_uint_eq(sizing_shortfall(&load, &two_cores, 4, 60, 100000), 60);
}

TEST(a_container_is_counted_for_all_its_slots)
{
    struct capacity warm = {.cores = 2, .slots_per_container = 8};
    struct load load = load_of(8, 1000000, 700);

    ck_assert_uint_eq(sizing_shortfall(&load, &warm, 1, 9, 0), 2);
}
