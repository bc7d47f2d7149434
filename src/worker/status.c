#include "worker/status_private.h"

enum {
    POSTS_PER_LIFE = 3
};

static void copy_name(char out[STATUS_NAME_BYTES + 1], struct slice name)
{
    slice_copy(&out, status_cut(name));
    *out = '\0';
}

static void add_note(struct journal *journal, struct slice job_id, const struct job *job,
                     enum error_kind kind)
{
    struct note *note = &journal->notes[journal->count++ % STATUS_LIST_LENGTH];

    copy_name(note->job_id, job_id);
    copy_name(note->tool, job ? status_tool_of(job) : SLICE(""));
    copy_name(note->rule, job ? status_rule_of(job) : SLICE(""));
    note->kind = kind;
    note->at_us = clock_now_us();
    note->run_us = job && job->state == JOB_RUNNING ? job_run_us(job) : -1;
}

void status_note_result(const struct job *job, enum error_kind kind)
{
    add_note(&job->worker->status->recent, job->id, job, kind);
}

void status_note_dead(const struct delivery *delivery, const struct job *job, enum error_kind kind)
{
    const struct source *source = delivery->queue->context;

    add_note(&source->worker->status->dead, job ? job->id : delivery->job_id, job, kind);
}

static void add_rule(void *sum, const struct rule_view *rule)
{
    struct figures figures = figures_of(rule->calls);

    figures_add(sum, &figures, 1);
}

static void end_step(struct status *status, int64_t next)
{
    struct figures total = figures_of(&stats_of(status->worker)->unrouted);
    struct step *step = &status->history[status->step % STATUS_STEPS];

    stats_visit_rules(status->worker, add_rule, &total);
    *step = (struct step){status->step, total};
    figures_add(&step->figures, &status->before_step, -1);
    status->before_step = total;
    status->step = next;
}

static void post(const struct status *status, struct store *store)
{
    AUTO_BUF struct buf snapshot = {0};

    status_write_snapshot(status, &snapshot);
    store->ops->post(store, buf_slice(&snapshot));
}

static void on_timer(void *context)
{
    struct status *status = context;
    const struct worker *worker = status->worker;
    int64_t wall_ms = clock_wall_us() / US_PER_MS;
    int64_t delay_ms = STATUS_STEP_MS - wall_ms % STATUS_STEP_MS;

    if (wall_ms / STATUS_STEP_MS != status->step)
        end_step(status, wall_ms / STATUS_STEP_MS);
    if (worker->store && worker->store->is_shared) {
        post(status, worker->store);
        delay_ms = MIN(delay_ms, (int64_t)(worker->config->store.life_seconds * 1000 / POSTS_PER_LIFE));
    }
    timer_start(status->timer, (uint64_t)delay_ms + 1);
}

void status_changed(struct status *status)
{
    timer_start(status->timer, 0);
}

struct status *status_new(struct worker *worker)
{
    struct status *status = mem_alloc(sizeof(*status));

    status->worker = worker;
    status->started_at_us = clock_now_us();
    status->step = clock_wall_us() / US_PER_MS / STATUS_STEP_MS;
    status->timer = timer_new(worker->loop, on_timer, status);
    status_changed(status);
    return status;
}

void status_free(struct status *status)
{
    if (status->page)
        status_page_free(status->page);
    timer_free(status->timer);
    free(status);
}
