#include "worker/worker_private.h"

#include "base/clock.h"

const int64_t histogram_bounds_us[HISTOGRAM_BOUNDS] = {
    500,    1000,    2500,    5000,    10000,    25000,    50000,    100000,    250000,
    500000, 1000000, 2500000, 5000000, 10000000, 30000000, 60000000, 300000000,
};

static void observe(struct histogram *histogram, int64_t us)
{
    size_t bucket = 0;

    while (bucket < HISTOGRAM_BOUNDS && us > histogram_bounds_us[bucket])
        bucket++;
    histogram->buckets[bucket]++;
    histogram->count++;
    histogram->sum_us += us;
}

/* A job that was refused early has a rule, but no lane yet. */
static struct call_stats *stats_for(const struct job *job)
{
    const struct rule *rule = job->route.target ? job->route.target : job->route.rule;

    if (job->lane)
        return &job->lane->stats;
    return rule ? &lanes_find(job->worker, rule)->stats : &job->worker->stats.unrouted;
}

void stats_count_result(const struct job *job, enum error_kind kind)
{
    struct call_stats *stats = stats_for(job);

    status_note_result(job, kind);
    stats->outcomes[kind]++;
    if (job->state != JOB_RUNNING)
        return;
    observe(&stats->queue_time, job->queue_us);
    observe(&stats->run_time, job_run_us(job));
}

const char *stats_outcome_name(enum error_kind kind)
{
    return kind ? error_kind_name(kind) : "success";
}

void stats_count_reload(struct worker *worker, bool succeeded)
{
    worker->stats.reloads += succeeded;
    worker->stats.failed_reloads += !succeeded;
    worker->stats.last_reload_failed = !succeeded;
}

const struct worker_stats *stats_of(const struct worker *worker)
{
    return &worker->stats;
}

void stats_visit_rules(const struct worker *worker,
                       void (*visit)(void *context, const struct rule_view *rule), void *context)
{
    const struct lane *tables[] = {worker->rule_lanes, worker->executor_lanes};

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        for (const struct lane *lane = tables[i]; lane; lane = lane->hh.next)
            visit(context, &(struct rule_view){
                               .key = lane->key,
                               .is_executor = i > 0,
                               .waiting = lane->count[JOB_LINED_UP] + lane->count[JOB_TICKETED] +
                                          lane->count[JOB_BEGINNING],
                               .running = lane->count[JOB_RUNNING],
                               .calls = &lane->stats,
                           });
}

void stats_visit_brokers(const struct worker *worker, void (*visit)(void *context, const struct queue *queue),
                         void *context)
{
    const struct source *source;

    LL_FOREACH(worker->sources, source)
        if (source->queue && source->queue->ops->add)
            visit(context, source->queue);
}
