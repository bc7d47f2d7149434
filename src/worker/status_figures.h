/* Counts of calls, in a form that adds up over rules, workers and time. */
#pragma once

#include "base/buf.h"
#include "worker/stats.h"

struct figures {
    int64_t calls;
    int64_t errors;
    int64_t run_times[HISTOGRAM_BOUNDS + 1]; /* a histogram's buckets */
};

struct figures figures_of(const struct call_stats *stats);

/* `times` is 1 to add, or -1 to subtract. */
void figures_add(struct figures *sum, const struct figures *more, int times);

/* As a JSON array: the calls, the errors, and the buckets up to the last that is in use. */
void figures_write(const struct figures *figures, struct buf *out);
struct figures figures_read(struct slice array);

/* Appends `calls` and `errors` to an object being written, and `p50_us` and `p99_us` if any call ran. */
void figures_put_summary(const struct figures *figures, struct buf *out);
