#include "cli/batch/batch.h"

#include "base/clock.h"
#include "cli/app.h"
#include "cli/batch/input.h"
#include "cli/batch/progress.h"
#include "cli/batch/record.h"
#include "cli/cli.h"
#include "cli/connect.h"
#include "wire/result.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>
#include <uthash.h>

enum {
    IN_FLIGHT_BYTES = 32 * 1024 * 1024,
    STEPS_PER_TURN =
        1024, /* lines and reads, so that a run of lines with nothing to send cannot hog the loop */
    FIRST_SILENCE_SECONDS = 5,
};

/* Lines may repeat a job id, so each travels under one that is made for it. */
struct call {
    struct origin origin;
    char *own_job_id; /* or NULL */
    size_t bytes;
    UT_hash_handle hh;
    char id[];
};

struct batch {
    struct batch_plan plan;
    struct batch_outcome *outcome;
    struct error *err;
    bool failed;

    struct app app;
    struct client *client; /* NULL once it is closing */
    struct gate *input_gate, *output_gate;
    struct deferred turn;
    struct timer *next_turn, *tick, *deadline;
    bool ready, interrupted, form_is_checked, all_read;

    struct call *calls; /* in flight, by id */
    size_t bytes_in_flight;
    struct buf id; /* a prefix that is this run's own, then a line's number */
    size_t id_prefix_size;
    struct buf record;

    struct progress progress;
    bool output_is_terminal;
    int64_t started_us, quiet_since_us, silence_seconds;
    bool seems_unserved, ever_answered;
    bool under_nohup;
};

static size_t in_flight(const struct batch *batch)
{
    return HASH_COUNT(batch->calls);
}

static void hang_up(void *context)
{
    struct batch *batch = context;

    if (batch->client)
        batch->client->ops->close(batch->client);
    batch->client = NULL;
}

static void fail(void *context, const struct error *err)
{
    struct batch *batch = context;

    if (!batch->failed)
        *batch->err = *err;
    batch->failed = true;
    hang_up(batch);
}

static void wake(void *context)
{
    struct batch *batch = context;

    loop_defer(batch->app.loop, &batch->turn);
}

static bool keep_result(struct batch *batch, const struct record *result, struct origin origin,
                        const char *job_id, struct error *err)
{
    buf_clear(&batch->record);
    record_write(&batch->record, result, origin, job_id);
    tally_add(batch->plan.tally, result->kind);
    return spill_put(batch->plan.output->spill, origin.line, buf_slice(&batch->record), err);
}

static struct slice make_id(struct batch *batch, size_t line)
{
    buf_truncate(&batch->id, batch->id_prefix_size);
    buf_append_number(&batch->id, (int64_t)line);
    return buf_slice(&batch->id);
}

static bool keep_failure(struct batch *batch, const struct error *failure, struct origin origin,
                         const char *job_id, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct record result;

    result_write(&text, &(struct result){.failure = failure, .facts.job_id = make_id(batch, origin.line)});
    return record_parse(&result, buf_slice(&text), err) && keep_result(batch, &result, origin, job_id, err);
}

/* Takes over `own_job_id`. */
static void send_call(struct batch *batch, const struct line *line, char *own_job_id)
{
    struct slice id = make_id(batch, line->number);
    struct call *call = mem_alloc(sizeof(*call) + id.size);

    if (!batch->calls)
        batch->quiet_since_us = clock_now_us();
    call->origin = origin_of(line);
    call->own_job_id = own_job_id;
    call->bytes = line->text.size;
    memcpy(call->id, id.data, id.size);
    HASH_ADD_KEYPTR(hh, batch->calls, call->id, id.size, call);
    batch->bytes_in_flight += call->bytes;
    batch->client->ops->send(batch->client, id, line->text);
}

static void forget_call(struct batch *batch, struct call *call)
{
    HASH_DEL(batch->calls, call);
    batch->bytes_in_flight -= call->bytes;
    free(call->own_job_id);
    free(call);
}

static bool start_line(struct batch *batch, const struct line *line, struct error *err)
{
    struct spill *spill = batch->plan.output->spill;
    struct error refusal;
    struct place place;
    char *job_id;

    if (line->number < spill->next)
        return true;
    if (line->text.size == 0)
        return spill_put(spill, line->number, line->text, err);
    if (!spill_find(spill, line->number, &place, err))
        return false;
    if (place.line > 0)
        return true;
    if (input_check_line(batch->plan.input, line, &job_id, &refusal)) {
        send_call(batch, line, job_id);
        return true;
    }

    bool ok = keep_failure(batch, &refusal, origin_of(line), job_id, err);

    free(job_id);
    return ok;
}

static bool check_form(struct batch *batch, const struct line *line, struct error *err)
{
    if (batch->form_is_checked || line->text.size == 0)
        return true;
    batch->form_is_checked = true;
    return input_check_form(batch->plan.input, line, err);
}

static bool has_room(const struct batch *batch)
{
    return in_flight(batch) < batch->plan.most_calls && batch->bytes_in_flight < IN_FLIGHT_BYTES;
}

static bool start_lines(struct batch *batch, struct error *err)
{
    struct lines *input = batch->plan.input;
    struct line line;

    for (size_t steps = 0; steps < STEPS_PER_TURN; steps++) {
        if (!has_room(batch))
            return true;
        if (lines_take(input, &line)) {
            if (!check_form(batch, &line, err) || !start_line(batch, &line, err))
                return false;
        } else if (input->ended) {
            batch->all_read = true;
            return true;
        } else if (!gate_is_open(batch->input_gate)) {
            return true;
        } else if (!lines_fill(input, err)) {
            return false;
        }
    }
    timer_start(batch->next_turn, 1);
    return true;
}

/* Calls wait for a reader who is slow, or their results would fill the disk. */
static bool may_send(const struct batch *batch)
{
    return batch->ready && !batch->interrupted && batch->plan.output->due.size == 0;
}

static void take_turn(void *context)
{
    struct batch *batch = context;
    struct output *output = batch->plan.output;
    enum output_state state;
    struct error err;

    if (!batch->client)
        return;

    bool sending = may_send(batch);

    if (batch->output_is_terminal)
        progress_erase(&batch->progress);
    if ((sending && !start_lines(batch, &err)) || !output_advance(output, batch->output_gate, &state, &err)) {
        fail(batch, &err);
        return;
    }
    if (state == OUTPUT_BUSY)
        timer_start(batch->next_turn, 1);
    if (state == OUTPUT_IDLE && !batch->calls && (batch->all_read || batch->interrupted)) {
        batch->outcome->complete = batch->all_read;
        batch->outcome->elapsed_us = clock_now_us() - batch->started_us;
        hang_up(batch);
    } else if (!sending && may_send(batch)) {
        wake(batch);
    }
}

static void on_ready(void *context)
{
    struct batch *batch = context;

    batch->ready = true;
    wake(batch);
}

static void on_reply(void *context, struct slice id, struct slice text)
{
    struct batch *batch = context;
    struct record result;
    struct error failure, err;
    struct call *call;
    bool ok;

    HASH_FIND(hh, batch->calls, id.data, id.size, call);
    if (!call || !batch->client)
        return;
    if (record_parse(&result, text, &failure)) {
        ok = keep_result(batch, &result, call->origin, call->own_job_id, &err);
    } else {
        error_set(&failure, ERROR_NO_RESULT, "the reply is not a ToolResult: %s", failure.message);
        ok = keep_failure(batch, &failure, call->origin, call->own_job_id, &err);
    }
    forget_call(batch, call);
    batch->quiet_since_us = clock_now_us();
    batch->seems_unserved = false;
    batch->ever_answered = true;
    wake(batch);
    if (!ok)
        fail(batch, &err);
}

static void on_closed(void *context)
{
    loop_stop(((struct batch *)context)->app.loop);
}

/* A request cannot be taken back from a queue, so waiting for its result is what saves it from running twice.
 */
static void on_signal(void *context)
{
    struct batch *batch = context;
    double seconds = batch->plan.config->drain_seconds;

    if (batch->app.signal == SIGHUP && batch->under_nohup)
        return;
    batch->outcome->signal = batch->app.signal;
    if (batch->interrupted || (batch->seems_unserved && !batch->ever_answered)) {
        hang_up(batch);
        return;
    }
    batch->interrupted = true;
    progress_erase(&batch->progress);
    if (batch->calls)
        cli_say(
            "stopping: waiting up to %g s for the calls in flight (%zu); press Ctrl-C again to leave them",
            seconds, in_flight(batch));
    timer_start(batch->deadline, (uint64_t)(seconds * 1000));
    wake(batch);
}

/* Each notice doubles the wait for the next, for a batch may just be made of slow calls. */
static void notice_silence(struct batch *batch, int64_t now_us)
{
    const struct config *config = batch->plan.config;

    if (config->queue_count == 0 || !batch->calls || batch->seems_unserved ||
        now_us - batch->quiet_since_us < batch->silence_seconds * US_PER_SECOND)
        return;
    progress_erase(&batch->progress);
    cli_say("no result for %" PRId64 " s: unless these calls are slow, no worker seems to be serving %s "
            "(`toolq serve` starts one); still waiting",
            batch->silence_seconds, config->queues[0].name);
    batch->silence_seconds *= 2;
    batch->seems_unserved = true;
}

static void on_tick(void *context)
{
    struct batch *batch = context;
    int64_t now_us = clock_now_us();

    notice_silence(batch, now_us);

    /* On a terminal, output that is due may have stopped in the middle of a line. */
    if (batch->plan.show_progress && !(batch->output_is_terminal && batch->plan.output->due.size > 0))
        progress_draw(&batch->progress, batch->plan.tally, now_us - batch->started_us);
}

static void drive(struct batch *batch)
{
    static const struct client_events events = {
        .ready = on_ready, .reply = on_reply, .failed = fail, .closed = on_closed};
    struct loop *loop = batch->app.loop;

    batch->client->events = &events;
    batch->client->context = batch;
    buf_printf(&batch->id, "submit-%d-%" PRIx64 "-", getpid(), clock_wall_us());
    batch->id_prefix_size = batch->id.size;
    batch->turn = (struct deferred){.run = take_turn, .context = batch};
    batch->input_gate = gate_new(loop, batch->plan.input->fd, UV_READABLE, wake, batch);
    batch->output_gate = gate_new(loop, batch->plan.output->fd, UV_WRITABLE, wake, batch);
    batch->next_turn = timer_new(loop, wake, batch);
    batch->deadline = timer_new(loop, hang_up, batch);
    batch->tick = timer_new(loop, on_tick, batch);
    timer_repeat(batch->tick, PROGRESS_INTERVAL_MS);

    loop_run(loop);

    progress_erase(&batch->progress);
    batch->outcome->unanswered = in_flight(batch);
    while (batch->calls)
        forget_call(batch, batch->calls);
    loop_cancel(loop, &batch->turn);
    timer_free(batch->tick);
    timer_free(batch->deadline);
    timer_free(batch->next_turn);
    gate_free(batch->output_gate);
    gate_free(batch->input_gate);
    buf_free(&batch->record);
    buf_free(&batch->id);
}

bool batch_run(const struct batch_plan *plan, struct batch_outcome *outcome, struct error *err)
{
    const struct config *config = plan->config;
    struct batch batch = {
        .plan = *plan,
        .outcome = outcome,
        .err = err,
        .output_is_terminal = isatty(plan->output->fd),
        .under_nohup = signal(SIGHUP, SIG_IGN) == SIG_IGN,
        .started_us = clock_now_us(),
        .silence_seconds = FIRST_SILENCE_SECONDS,
    };

    *outcome = (struct batch_outcome){0};
    if (!app_open(&batch.app, on_signal, &batch, err))
        return false;
    batch.client = connect_to_workers(batch.app.net, config, err);
    batch.failed = !batch.client;
    if (batch.client)
        drive(&batch);
    if (outcome->elapsed_us == 0)
        outcome->elapsed_us = clock_now_us() - batch.started_us;
    app_close(&batch.app);
    return !batch.failed;
}
