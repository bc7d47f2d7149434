#include "worker/status_figures.h"

#include "base/json.h"

struct figures figures_of(const struct call_stats *stats)
{
    struct figures figures = {0};

    for (size_t kind = 0; kind < OUTCOME_COUNT; kind++)
        figures.calls += stats->outcomes[kind];
    figures.errors = figures.calls - stats->outcomes[ERROR_NONE];
    memcpy(figures.run_times, stats->run_time.buckets, sizeof(figures.run_times));
    return figures;
}

void figures_add(struct figures *sum, const struct figures *more, int times)
{
    sum->calls += times * more->calls;
    sum->errors += times * more->errors;
    for (size_t i = 0; i < ARRAY_SIZE(sum->run_times); i++)
        sum->run_times[i] += times * more->run_times[i];
}

void figures_write(const struct figures *figures, struct buf *out)
{
    size_t used = ARRAY_SIZE(figures->run_times);

    while (used > 0 && figures->run_times[used - 1] == 0)
        used--;
    buf_append_byte(out, '[');
    buf_append_number(out, figures->calls);
    json_comma(out);
    buf_append_number(out, figures->errors);
    for (size_t i = 0; i < used; i++) {
        json_comma(out);
        buf_append_number(out, figures->run_times[i]);
    }
    buf_append_byte(out, ']');
}

static int64_t next_count(struct json_entry *entry)
{
    return json_next(entry) ? json_count(entry->value) : 0;
}

struct figures figures_read(struct slice array)
{
    struct json_entry entry = json_entries(array);
    struct figures figures = {0};

    figures.calls = next_count(&entry);
    figures.errors = next_count(&entry);
    for (size_t i = 0; i < ARRAY_SIZE(figures.run_times) && json_next(&entry); i++)
        figures.run_times[i] = json_count(entry.value);
    return figures;
}

/* The time within which `rank` of the calls ended, if those in a bucket are spread evenly over it. */
static int64_t time_of_rank(const struct figures *figures, double rank)
{
    int64_t lowest_us = 0;

    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        double count = (double)figures->run_times[i];

        if (rank <= count)
            return lowest_us + (int64_t)((double)(histogram_bounds_us[i] - lowest_us) * rank / count);
        rank -= count;
        lowest_us = histogram_bounds_us[i];
    }
    return lowest_us;
}

void figures_put_summary(const struct figures *figures, struct buf *out)
{
    double runs = 0;

    for (size_t i = 0; i < ARRAY_SIZE(figures->run_times); i++)
        runs += (double)figures->run_times[i];
    json_put_number(out, "calls", figures->calls);
    json_put_number(out, "errors", figures->errors);
    if (runs <= 0)
        return;
    json_put_number(out, "p50_us", time_of_rank(figures, runs * 0.5));
    json_put_number(out, "p99_us", time_of_rank(figures, runs * 0.99));
}
