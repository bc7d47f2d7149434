/* A worker's snapshot of itself. The lists of jobs and sessions are as docs/status.md describes them. */
#include "worker/status_private.h"

#include "base/json.h"
#include "config/remote.h"
#include "worker/session_private.h"

struct writer {
    const struct worker *worker;
    struct buf *out;
    int64_t wall_offset_us; /* from the steady clock */
    size_t rules;
    bool lacks_broker;
};

static void put_name(struct buf *out, const char *key, struct slice name)
{
    if (name.size == 0)
        return;
    json_key(out, key);
    json_quote(out, status_cut(name));
}

static void put_time(const struct writer *writer, const char *key, int64_t steady_us)
{
    json_put_number(writer->out, key, (steady_us + writer->wall_offset_us) / US_PER_MS);
}

static void put_rule(void *context, const struct rule_view *rule)
{
    struct writer *writer = context;
    struct figures figures = figures_of(rule->calls);
    struct buf *out = writer->out;

    if (++writer->rules > STATUS_MAX_RULES)
        return;
    json_open(out, NULL, '{');
    json_key(out, "name");
    json_quote(out, status_cut(slice_of(rule->key)));
    json_put_text(out, "kind", rule->is_executor ? "executor" : rule->key ? "rule" : "none");
    json_put_number(out, "running", (int64_t)rule->running);
    json_put_number(out, "waiting", (int64_t)rule->waiting);
    json_key(out, "figures");
    figures_write(&figures, out);
    buf_append_byte(out, '}');
}

static void put_rules(struct writer *writer)
{
    const struct call_stats *unrouted = &stats_of(writer->worker)->unrouted;

    json_open(writer->out, "rules", '[');
    stats_visit_rules(writer->worker, put_rule, writer);
    if (figures_of(unrouted).calls > 0)
        put_rule(writer, &(struct rule_view){.calls = unrouted});
    buf_append_byte(writer->out, ']');
}

static void put_queue(void *context, const struct queue *queue)
{
    struct writer *writer = context;
    const struct queue_health *health = &queue->health;
    AUTO_FREE char *place = queue_config_place(queue->config);
    struct buf *out = writer->out;

    writer->lacks_broker |= !health->is_connected;
    json_open(out, NULL, '{');
    json_put_text(out, "name", place);
    json_put_number(out, "connected", health->is_connected);
    if (health->backlog >= 0)
        json_put_number(out, health->is_partial ? "backlog_share" : "backlog", health->backlog);
    if (health->dead_letters >= 0)
        json_put_number(out, "dead_letters", health->dead_letters);
    buf_append_byte(out, '}');
}

/* The oldest, which are those that an operator looks for. */
static void put_running(const struct writer *writer)
{
    struct buf *out = writer->out;
    size_t wanted = MIN(writer->worker->count[JOB_RUNNING], STATUS_LIST_LENGTH);

    json_open(out, "running", '[');
    for (const struct job *job = writer->worker->jobs; job && wanted > 0; job = job->all_next) {
        if (job->state != JOB_RUNNING)
            continue;
        wanted--;
        json_open(out, NULL, '{');
        put_name(out, "job_id", job->id);
        put_name(out, "tool", status_tool_of(job));
        put_name(out, "rule", status_rule_of(job));
        put_name(out, "session_id", slice_of(job->envelope.session_id));
        json_put_number(out, "attempt", job->attempts);
        put_time(writer, "at_ms", job->enqueued_at_us + job->queue_us);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

static void put_journal(const struct writer *writer, const char *key, const struct journal *journal)
{
    struct buf *out = writer->out;

    json_open(out, key, '[');
    for (size_t age = 1; age <= MIN(journal->count, STATUS_LIST_LENGTH); age++) {
        const struct note *note = &journal->notes[(journal->count - age) % STATUS_LIST_LENGTH];

        json_open(out, NULL, '{');
        put_name(out, "job_id", slice_of(note->job_id));
        put_name(out, "tool", slice_of(note->tool));
        put_name(out, "rule", slice_of(note->rule));
        json_put_text(out, "outcome", note->kind ? error_kind_name(note->kind) : "success");
        if (note->run_us >= 0)
            json_put_number(out, "run_us", note->run_us);
        put_time(writer, "at_ms", note->at_us);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

static void put_sessions(const struct writer *writer)
{
    struct buf *out = writer->out;
    size_t wanted = STATUS_LIST_LENGTH;

    json_open(out, "sessions", '[');
    for (const struct session *each = writer->worker->sessions; each && wanted > 0; each = each->hh.next) {
        if (!each->workspace)
            continue;
        wanted--;
        json_open(out, NULL, '{');
        put_name(out, "session_id", slice_of(each->id));
        put_name(out, "tenant", slice_of(each->tenant));
        put_name(out, "rule", slice_of(each->rule->key));
        json_put_text(out, "state", each->entered ? "busy" : "idle");
        put_time(writer, "at_ms", each->opened_at_us);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

/* Each member's name is how many steps ago it was. Those with no calls are left out. */
static void put_history(const struct status *status, struct buf *out)
{
    json_put_number(out, "step", status->step);
    json_open(out, "history", '{');
    for (int64_t age = 1; age <= STATUS_STEPS; age++) {
        const struct step *step = &status->history[(status->step + STATUS_STEPS - age) % STATUS_STEPS];

        if (step->number != status->step - age || step->figures.calls == 0)
            continue;
        json_comma(out);
        buf_printf(out, "\"%d\":", (int)age);
        figures_write(&step->figures, out);
    }
    buf_append_byte(out, '}');
}

static int64_t count_engines(const struct worker *worker, enum runtime_state state)
{
    return worker->pool ? (int64_t)pool_count_engines(worker->pool, state) : 0;
}

static const char *state_of(const struct writer *writer)
{
    const struct worker *worker = writer->worker;

    if (worker->state != WORKER_SERVING)
        return worker->state == WORKER_STARTING ? "starting" : "draining";
    if (writer->lacks_broker || !worker_is_ready(worker) || count_engines(worker, RUNTIME_DOWN) > 0)
        return "degraded";
    return "serving";
}

/* The worker's own row in the report. */
static void put_worker(const struct writer *writer, int64_t uptime_us)
{
    const struct worker *worker = writer->worker;
    const size_t *jobs = worker->count;
    struct container_counts containers =
        worker->pool ? pool_count_containers(worker->pool) : (struct container_counts){0};
    struct buf *out = writer->out;

    json_open(out, "worker", '{');
    json_put_text(out, "name", worker->name);
    json_put_text(out, "version", PACKAGE_VERSION);
    json_put_text(out, "state", state_of(writer));
    json_put_number(out, "uptime_us", uptime_us);
    json_put_number(out, "engines_up", count_engines(worker, RUNTIME_UP));
    json_put_number(out, "engines",
                    count_engines(worker, RUNTIME_UP) + count_engines(worker, RUNTIME_DOWN) +
                        count_engines(worker, RUNTIME_CONNECTING));
    json_put_number(out, "containers_busy", (int64_t)containers.busy);
    json_put_number(out, "containers", (int64_t)(containers.starting + containers.idle + containers.busy));
    json_put_number(out, "sessions", (int64_t)worker->session_count);
    json_put_number(out, "running", (int64_t)jobs[JOB_RUNNING]);
    json_put_number(out, "waiting", (int64_t)(jobs[JOB_LINED_UP] + jobs[JOB_TICKETED] + jobs[JOB_BEGINNING]));
    buf_append_byte(out, '}');
}

void status_write_snapshot(const struct status *status, struct buf *out)
{
    const struct worker *worker = status->worker;
    int64_t now_us = clock_now_us();
    struct writer writer = {.worker = worker, .out = out, .wall_offset_us = clock_wall_us() - now_us};

    buf_append_byte(out, '{');
    json_put_text(out, "address", worker->store ? worker->store->address : NULL);
    put_time(&writer, "time_ms", now_us);
    json_open(out, "queues", '[');
    stats_visit_brokers(worker, put_queue, &writer);
    buf_append_byte(out, ']');
    put_worker(&writer, now_us - status->started_at_us);
    put_rules(&writer);
    put_running(&writer);
    put_journal(&writer, "recent", &status->recent);
    put_journal(&writer, "dead", &status->dead);
    put_sessions(&writer);
    put_history(status, out);
    buf_append_byte(out, '}');
}
