#include "worker/metrics.h"

#include "base/file.h"
#include "worker/worker_private.h"

#include <dirent.h>
#include <sys/resource.h>
#include <unistd.h>

static void counter(struct exposition *text, const char *name, const char *help, int64_t count)
{
    exposition_family(text, name, "counter", help);
    exposition_count(text, count);
}

static void gauge(struct exposition *text, const char *name, const char *help, int64_t count)
{
    exposition_family(text, name, "gauge", help);
    exposition_count(text, count);
}

static void label_rule(struct exposition *text, const struct rule_view *rule)
{
    exposition_clear_labels(text);
    exposition_label(text, "rule", rule->key);
    if (rule->is_executor)
        exposition_label(text, "named_executor", "true");
}

/* What alerts watch is there from 0, or Prometheus would miss its first rise. */
static void put_outcomes(void *text, const struct rule_view *rule)
{
    label_rule(text, rule);
    for (enum error_kind kind = ERROR_NONE; (int)kind < OUTCOME_COUNT; kind++)
        if (rule->calls->outcomes[kind] > 0 || kind == ERROR_NONE || error_kind_is_retryable(kind))
            exposition_count_of(text, "outcome", stats_outcome_name(kind), rule->calls->outcomes[kind]);
}

static void put_run_time(void *text, const struct rule_view *rule)
{
    label_rule(text, rule);
    exposition_histogram(text, &rule->calls->run_time);
}

static void put_queue_time(void *text, const struct rule_view *rule)
{
    label_rule(text, rule);
    exposition_histogram(text, &rule->calls->queue_time);
}

static void put_rule_jobs(void *text, const struct rule_view *rule)
{
    label_rule(text, rule);
    exposition_count_of(text, "state", "waiting", (int64_t)rule->waiting);
    exposition_count_of(text, "state", "running", (int64_t)rule->running);
}

static void write_calls(struct exposition *text, const struct worker *worker)
{
    exposition_family(text, "toolq_calls_total", "counter", "Results written, by rule and outcome.");
    put_outcomes(text, &(struct rule_view){.key = "", .calls = &worker->stats.unrouted});
    stats_visit_rules(worker, put_outcomes, text);
    exposition_family(text, "toolq_call_run_seconds", "histogram",
                      "From the start of a call's last attempt to its result.");
    stats_visit_rules(worker, put_run_time, text);
    exposition_family(text, "toolq_call_queue_seconds", "histogram",
                      "From when a call was sent to the start of its last attempt.");
    stats_visit_rules(worker, put_queue_time, text);
    counter(text, "toolq_calls_repeated_total", "Calls answered with the result kept for an idempotency key.",
            worker->stats.repeats);
    counter(text, "toolq_calls_abandoned_total",
            "Calls let go with no result, because the caller hung up or the lease was lost.",
            worker->stats.abandoned);
}

static void write_jobs(struct exposition *text, const struct worker *worker)
{
    static const char *const states[JOB_STATE_COUNT] = {
        [JOB_CLAIMING] = "claiming_key",     [JOB_ASKING] = "finding_session",
        [JOB_AWAY] = "at_session_owner",     [JOB_LINED_UP] = "awaiting_turn",
        [JOB_TICKETED] = "awaiting_sandbox", [JOB_BEGINNING] = "recording_attempt",
        [JOB_RUNNING] = "running",           [JOB_DELIVERING] = "delivering",
    };

    exposition_family(text, "toolq_jobs_in_flight", "gauge", "Jobs that this worker holds, by state.");
    for (enum job_state state = JOB_TAKEN + 1; state < JOB_STATE_COUNT; state++)
        exposition_count_of(text, "state", states[state], (int64_t)worker->count[state]);
    exposition_family(text, "toolq_rule_jobs", "gauge", "Jobs that wait or run here, by rule.");
    stats_visit_rules(worker, put_rule_jobs, text);
    gauge(text, "toolq_concurrency_limit", "The setting concurrency.", worker->config->concurrency);
    gauge(text, "toolq_sessions", "Sessions that this worker owns.", (int64_t)worker->session_count);
}

static void label_queue(struct exposition *text, const struct queue *queue)
{
    exposition_clear_labels(text);
    exposition_label(text, "broker", queue->name);
    exposition_label(text, "queue", queue->config->requests);
}

static void put_connected(void *text, const struct queue *queue)
{
    label_queue(text, queue);
    exposition_count(text, queue->health.is_connected);
}

static void put_backlog(void *text, const struct queue *queue)
{
    label_queue(text, queue);
    if (queue->health.backlog >= 0)
        exposition_count_of(text, "scope", queue->health.is_partial ? "worker" : "pool",
                            queue->health.backlog);
}

static void put_dead_letters(void *text, const struct queue *queue)
{
    label_queue(text, queue);
    if (queue->health.dead_letters >= 0)
        exposition_count(text, queue->health.dead_letters);
}

static void write_queues(struct exposition *text, const struct worker *worker)
{
    exposition_family(text, "toolq_broker_up", "gauge", "Whether the queue's broker answers.");
    stats_visit_brokers(worker, put_connected, text);
    exposition_family(text, "toolq_queue_backlog", "gauge",
                      "Requests that no worker holds. Add up those with scope worker, and not the others.");
    stats_visit_brokers(worker, put_backlog, text);
    exposition_family(text, "toolq_dead_letters", "gauge", "Dead letters that the queue holds.");
    stats_visit_brokers(worker, put_dead_letters, text);
    if (worker->store && worker->store->is_shared)
        gauge(text, "toolq_store_up", "Whether the store that the workers share answers.",
              worker->store->is_connected);
}

static void write_pool(struct exposition *text, const struct worker *worker)
{
    const struct pool_stats *stats = &worker->stats.pool;
    struct container_counts containers =
        worker->pool ? pool_count_containers(worker->pool) : (struct container_counts){0};
    struct worker_health health = worker_health(worker);

    exposition_family(text, "toolq_engines", "gauge", "Engines in use, by state.");
    exposition_count_of(text, "state", "up", (int64_t)health.engines_up);
    exposition_count_of(text, "state", "down", (int64_t)health.engines_down);
    exposition_family(text, "toolq_containers", "gauge", "Sandboxes, by state.");
    exposition_count_of(text, "state", "starting", (int64_t)containers.starting);
    exposition_count_of(text, "state", "idle", (int64_t)containers.idle);
    exposition_count_of(text, "state", "busy", (int64_t)containers.busy);
    exposition_count_of(text, "state", "stopping", (int64_t)containers.stopping);
    gauge(text, "toolq_containers_limit", "The setting max_containers.", worker->config->max_containers);
    counter(text, "toolq_pool_hits_total", "Runs in a sandbox that was ready before they asked.",
            stats->hits);
    counter(text, "toolq_pool_misses_total", "Runs that waited for a sandbox to start.", stats->misses);
    counter(text, "toolq_container_starts_total", "Sandboxes that began to start.", stats->starts);
    counter(text, "toolq_container_start_failures_total", "Sandboxes that failed to start.",
            stats->failed_starts);
    counter(text, "toolq_container_losses_total", "Sandboxes that failed after they had started.",
            stats->losses);
}

static void write_service(struct exposition *text, const struct worker *worker,
                          const struct http_server *server)
{
    exposition_family(text, "toolq_worker_info", "gauge", "The worker's name and version.");
    exposition_label(text, "worker", worker->name);
    exposition_count_of(text, "version", PACKAGE_VERSION, 1);
    gauge(text, "toolq_ready", "Whether /health/ready answers 200.", worker_is_ready(worker));
    exposition_family(text, "toolq_reloads_total", "counter", "Reloads of the policy, by outcome.");
    exposition_count_of(text, "outcome", "success", worker->stats.reloads);
    exposition_count_of(text, "outcome", "failure", worker->stats.failed_reloads);
    gauge(text, "toolq_last_reload_failed", "Whether the last reload left the old policy in force.",
          worker->stats.last_reload_failed);
    counter(text, "toolq_http_turned_away_total", "HTTP requests told to come again, with 429 or 503.",
            http_server_count_turned_away(server));
}

static void write_memory(struct exposition *text)
{
    AUTO_BUF struct buf statm = {0};
    char *rest;

    if (!file_read(&statm, "/proc/self/statm", 4096))
        return;

    int64_t virtual_pages = strtoll(buf_text(&statm), &rest, 10);
    int64_t resident_pages = strtoll(rest, NULL, 10);

    gauge(text, "process_virtual_memory_bytes", "Address space in use.", virtual_pages * getpagesize());
    gauge(text, "process_resident_memory_bytes", "Memory in use.", resident_pages * getpagesize());
}

static void write_descriptors(struct exposition *text)
{
    DIR *descriptors = opendir("/proc/self/fd");
    int64_t count = -1; /* leaves out the one that reads the list */
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        gauge(text, "process_max_fds", "The limit on open descriptors.", (int64_t)limit.rlim_cur);
    if (!descriptors)
        return;
    for (const struct dirent *entry; (entry = readdir(descriptors));)
        count += entry->d_name[0] != '.';
    closedir(descriptors);
    gauge(text, "process_open_fds", "Open descriptors.", count);
}

static void write_times(struct exposition *text, const struct worker *worker)
{
    exposition_family(text, "process_cpu_seconds_total", "counter", "The worker's own CPU time.");
    exposition_seconds(text, clock_read_us(CLOCK_PROCESS_CPUTIME_ID));
    exposition_family(text, "process_start_time_seconds", "gauge", "When it started, since the Unix epoch.");
    exposition_seconds(text, worker->stats.started_wall_us);
}

void metrics_write(struct buf *out, const struct worker *worker, const struct http_server *server)
{
    struct exposition text = {.out = out};

    write_service(&text, worker, server);
    write_calls(&text, worker);
    write_jobs(&text, worker);
    write_queues(&text, worker);
    write_pool(&text, worker);
    write_memory(&text);
    write_descriptors(&text);
    write_times(&text, worker);
    buf_free(&text.labels);
}
