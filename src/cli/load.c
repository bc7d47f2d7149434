#include "cli/load.h"

#include "base/clock.h"
#include "base/json.h"
#include "cli/app.h"
#include "cli/metronome.h"
#include "queues/client.h"

#include <ctype.h>
#include <inttypes.h>
#include <unistd.h>
#include <utlist.h>

struct caller {
    struct load *load;
    struct timer *pause;
    struct buf job_id; /* begins with the caller's index; empty between calls */
    size_t call;       /* counted over all callers, warm-up first */
    int64_t began_us;
    struct caller *next; /* among the free */
};

struct load {
    const struct queue_config *queue;
    const struct load_plan *plan;
    struct load_outcome *outcome;
    struct error *err;

    struct app app;
    struct client *client;
    struct timer *watchdog;
    struct metronome *schedule; /* with a rate */
    struct caller *callers;
    struct caller *free_callers; /* those that wait for the schedule */
    char *run_id;                /* keeps job ids apart from those of other runs */

    size_t total, sent, answered;
    int64_t started_us;
    bool closing;
};

static bool check_result(struct slice text, const char *expected_stdout, struct error *err)
{
    AUTO_BUF struct buf said = {0};
    struct slice result;

    if (!json_parse(text, &result, err))
        return error_wrap(err, "the result is not JSON");
    if (!json_is_true(json_get(result, "success"))) {
        json_unquote(&said, json_get(result, "error"));
        return error_set(err, ERROR_TOOL_ERROR, "%s", said.size ? buf_text(&said) : "no reason was given");
    }
    if (expected_stdout && !json_string_is(json_get(json_get(result, "result"), "stdout"), expected_stdout))
        return error_set(err, ERROR_TOOL_ERROR, "its stdout is not the text of --expect");
    return true;
}

static void finish(struct load *load)
{
    if (load->closing)
        return;
    load->closing = true;
    timer_stop(load->watchdog);
    load->client->ops->close(load->client);
}

static void keep_waiting(struct load *load)
{
    const struct load_plan *plan = load->plan;

    timer_start(load->watchdog, plan->patience_ms + (plan->rate ? 1000 / plan->rate : plan->pause_ms));
}

static void send_call(void *context)
{
    struct caller *caller = context;
    struct load *load = caller->load;

    if (load->closing || load->sent == load->total)
        return;
    caller->call = load->sent++;
    buf_printf(&caller->job_id, "%td-%zu-%s", caller - load->callers, caller->call, load->run_id);
    caller->began_us = load->schedule ? metronome_due_us(load->schedule, caller->call) : clock_now_us();
    if (caller->call == load->plan->warmup_calls)
        load->started_us = caller->began_us;
    load->client->ops->send(load->client, buf_slice(&caller->job_id), load->plan->envelope);
}

static void send_due_calls(void *context)
{
    struct load *load = context;
    size_t due = MIN(metronome_count(load->schedule), load->total);

    while (load->sent < due && load->free_callers && !load->closing) {
        struct caller *caller = load->free_callers;

        LL_DELETE(load->free_callers, caller);
        send_call(caller);
    }
}

static void send_next_call(struct caller *caller)
{
    struct load *load = caller->load;

    if (load->schedule) {
        LL_PREPEND(load->free_callers, caller);
        send_due_calls(load);
    } else if (load->plan->pause_ms > 0) {
        timer_start(caller->pause, load->plan->pause_ms);
    } else {
        send_call(caller);
    }
}

/* Returns NULL if nobody waits for that job, as when it is answered twice. */
static struct caller *find_caller(struct load *load, struct slice job_id)
{
    size_t index = 0;

    for (size_t i = 0; i < job_id.size && isdigit((unsigned char)job_id.data[i]); i++)
        index = index * 10 + (size_t)(job_id.data[i] - '0');
    if (job_id.size == 0 || index >= load->plan->callers)
        return NULL;
    return slice_equal(job_id, buf_slice(&load->callers[index].job_id)) ? &load->callers[index] : NULL;
}

static void record(struct load *load, const struct caller *caller, struct slice result)
{
    struct load_outcome *outcome = load->outcome;
    int64_t now_us = clock_now_us();
    struct error failure;

    if (caller->call >= load->plan->warmup_calls) {
        outcome->latencies_us[caller->call - load->plan->warmup_calls] = now_us - caller->began_us;
        outcome->elapsed_us = now_us - load->started_us;
    }
    if (!check_result(result, load->plan->expected_stdout, &failure) && outcome->failures++ == 0)
        outcome->first_failure = failure;
}

static void on_reply(void *context, struct slice job_id, struct slice result)
{
    struct load *load = context;
    struct caller *caller = find_caller(load, job_id);

    if (!caller || load->closing)
        return;
    record(load, caller, result);
    buf_clear(&caller->job_id);
    keep_waiting(load);

    if (++load->answered == load->total)
        finish(load);
    else
        send_next_call(caller);
}

static void start_schedule(struct load *load)
{
    for (size_t i = 0; i < load->plan->callers; i++)
        LL_PREPEND(load->free_callers, &load->callers[i]);
    load->schedule = metronome_start(load->app.loop, load->plan->rate, send_due_calls, load, load->err);
    if (!load->schedule)
        finish(load);
}

static void on_ready(void *context)
{
    struct load *load = context;

    keep_waiting(load);
    if (load->plan->rate > 0)
        start_schedule(load);
    else
        for (size_t i = 0; i < load->plan->callers; i++)
            send_call(&load->callers[i]);
}

static void on_failed(void *context, const struct error *err)
{
    struct load *load = context;

    if (!load->closing)
        *load->err = *err;
    finish(load);
}

static void on_signal(void *context)
{
    struct load *load = context;
    struct error err;

    error_set(&err, ERROR_SYSTEM, "interrupted, with %zu of %zu calls answered", load->answered, load->total);
    on_failed(load, &err);
}

static void on_closed(void *context)
{
    struct load *load = context;

    loop_stop(load->app.loop);
}

static void on_silence(void *context)
{
    struct load *load = context;
    double seconds = (double)load->plan->patience_ms / 1000;

    if (load->sent == 0)
        error_set(load->err, ERROR_UNAVAILABLE, "the broker did not answer in %g s; is it running?", seconds);
    else
        error_set(load->err, ERROR_UNAVAILABLE,
                  "no result came for %g s, with %zu of %zu calls answered; is `toolq serve` running on this "
                  "queue?",
                  seconds, load->answered, load->total);
    error_wrap(load->err, "%s", load->queue->name);
    finish(load);
}

static bool drive(struct load *load)
{
    static const struct client_events events = {
        .ready = on_ready, .reply = on_reply, .failed = on_failed, .closed = on_closed};
    size_t caller_count = load->plan->callers;

    load->client->events = &events;
    load->client->context = load;
    load->run_id = mem_format("bench-%d-%" PRId64, getpid(), clock_wall_us());
    load->watchdog = timer_new(load->app.loop, on_silence, load);
    load->callers = mem_alloc(caller_count * sizeof *load->callers);
    for (struct caller *caller = load->callers; caller < load->callers + caller_count; caller++)
        *caller = (struct caller){.load = load, .pause = timer_new(load->app.loop, send_call, caller)};

    keep_waiting(load);
    loop_run(load->app.loop);

    for (struct caller *caller = load->callers; caller < load->callers + caller_count; caller++) {
        timer_free(caller->pause);
        buf_free(&caller->job_id);
    }
    free(load->callers);
    metronome_free(load->schedule);
    timer_free(load->watchdog);
    free(load->run_id);
    return load->answered == load->total;
}

bool load_run(const struct queue_config *queue, const struct load_plan *plan, struct load_outcome *outcome,
              struct error *err)
{
    struct load load = {.queue = queue,
                        .plan = plan,
                        .outcome = outcome,
                        .err = err,
                        .total = plan->warmup_calls + plan->timed_calls};

    *outcome = (struct load_outcome){.latencies_us = mem_alloc(plan->timed_calls * sizeof(int64_t))};
    if (!app_open(&load.app, on_signal, &load, err))
        return false;
    load.client = client_open(load.app.net, queue, err);

    bool answered = load.client && drive(&load);

    app_close(&load.app);
    return answered;
}
