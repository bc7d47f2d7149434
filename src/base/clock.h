/* Time, in microseconds. */
#pragma once

#include "base/buf.h"

#include <stdint.h>
#include <time.h>

#define US_PER_MS INT64_C(1000)
#define US_PER_SECOND INT64_C(1000000)

static inline int64_t clock_read_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * US_PER_SECOND + now.tv_nsec / 1000;
}

/* For durations. */
static inline int64_t clock_now_us(void)
{
    return clock_read_us(CLOCK_MONOTONIC);
}

/* Since the Unix epoch. */
static inline int64_t clock_wall_us(void)
{
    return clock_read_us(CLOCK_REALTIME);
}

/* Writes, for example, 2027-01-02T08:00:00.000Z. */
void clock_format(struct buf *out, int64_t wall_us);

/* Reads an RFC 3339 time. Returns false if `text` is not one. */
bool clock_parse(const char *text, int64_t *wall_us);
