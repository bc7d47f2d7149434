/* How much to take from each queue: little more than can be started, shared out by weight. */
#include "worker/worker_private.h"

#include "base/clock.h"

enum {
    MAX_WAITING_BYTES = 32 << 20,
    MAX_ASIDE_JOBS = 1000,
    MAX_ASIDE_BYTES = 16 << 20,

    /* A queue that has not filled its share for this long lends the rest of it to the others. */
    BUSY_MEMORY_US = 500 * US_PER_MS,

    /* The longest that a read is put off in order to make it larger. */
    READ_PAUSE_US = 20 * US_PER_MS,
};

static size_t less(size_t amount, size_t used)
{
    return amount > used ? amount - used : 0;
}

static size_t share_of(const struct source *source, size_t jobs, int64_t total_weight)
{
    return MAX(jobs * (size_t)source->queue->weight / (size_t)MAX(total_weight, 1), 1);
}

/* What a queue holds, or has a claim to because it is busy. */
static size_t claim_of(const struct source *source, size_t share, int64_t now_us)
{
    return now_us - source->busy_at_us < BUSY_MEMORY_US ? MAX(source->held, share) : source->held;
}

void intake_update(struct worker *worker, bool open)
{
    size_t concurrency = (size_t)worker->config->concurrency;
    int64_t now_us = clock_now_us();
    struct source *source;
    size_t aside_jobs;
    size_t aside_bytes;

    lanes_measure_aside(worker, &aside_jobs, &aside_bytes);
    if (aside_bytes > MAX_ASIDE_BYTES) {
        aside_jobs = (size_t)((double)aside_jobs * MAX_ASIDE_BYTES / (double)aside_bytes);
        aside_bytes = MAX_ASIDE_BYTES;
    }

    size_t jobs = concurrency + MIN(aside_jobs, MAX_ASIDE_JOBS);
    size_t bytes = less(MAX_WAITING_BYTES + aside_bytes, worker->waiting_bytes);
    int64_t total_weight = 0;
    size_t claimed = 0;

    LL_FOREACH(worker->sources, source)
        total_weight += source->queue->weight;
    LL_FOREACH(worker->sources, source) {
        if (source->held >= share_of(source, jobs, total_weight))
            source->busy_at_us = now_us;
        claimed += claim_of(source, share_of(source, jobs, total_weight), now_us);
    }

    /* While plenty of quick jobs wait for a sandbox, one read of many is cheaper than many reads of one. */
    size_t smallest_read = worker->count[JOB_TICKETED] > concurrency / 2 ? concurrency / 4 : 1;

    LL_FOREACH(worker->sources, source) {
        size_t share = share_of(source, jobs, total_weight);
        size_t others = claimed - claim_of(source, share, now_us);

        /* The next are read while the replies of the last are being stored. */
        size_t leaving = source->queue->shares ? MIN(source->leaving, share) : 0;
        size_t calls = less(MAX(share, less(jobs, others)), source->held - leaving);

        if (!open || bytes == 0 || (calls < smallest_read && now_us - source->taken_at_us < READ_PAUSE_US))
            calls = 0;
        source->queue->ops->allow(source->queue,
                                  (struct allowance){calls, bytes, open, lanes_are_sharing(worker, now_us)});
    }
}
