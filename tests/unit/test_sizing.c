#include "base/clock.h"
#include "sandbox/sizing.h"
#include "tests/unit/unit.h"

static const struct capacity two_cores = {.cores = 2, .slots_per_container = 1};

#define SHORTFALL(capacity, ...) sizing_shortfall(&(capacity), &(struct demand){__VA_ARGS__})

TEST(busy_calls_get_two_containers_to_a_core)
{
    ck_assert_uint_eq(SHORTFALL(two_cores, .waiting = 1), 1);
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 1, .waiting = 1000), 3);
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 4, .waiting = 1000), 0);
}

TEST(quotas_add_up_to_the_machine)
{
    struct capacity tenth = {.cores = 2, .cores_per_container = 0.1, .slots_per_container = 1};

    ck_assert_uint_eq(SHORTFALL(tenth, .containers = 4, .waiting = 60), 16);
}

TEST(sleeping_calls_do_not_count)
{
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 30, .asleep = 30, .waiting = 60), 4);
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 30, .asleep = 20, .waiting = 60), 0);
}

TEST(a_line_that_does_not_move_gets_more_ever_more_slowly)
{
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 4, .waiting = 9, .blocked_us = US_PER_SECOND), 1);
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 5, .waiting = 9, .blocked_us = US_PER_SECOND), 0);
    ck_assert_uint_eq(SHORTFALL(two_cores, .containers = 5, .waiting = 9, .blocked_us = 4 * US_PER_SECOND),
                      1);
}

TEST(a_container_is_counted_for_all_its_slots)
{
    struct capacity warm = {.cores = 2, .slots_per_container = 8};

    ck_assert_uint_eq(SHORTFALL(warm, .containers = 1, .waiting = 9), 0);
    ck_assert_uint_eq(SHORTFALL(warm, .containers = 1, .asleep = 8, .waiting = 9), 1);
}
