#include "cli/mcp/wire.h"

#include "cli/batch/gate.h"

#include <unistd.h>

enum {
    BACKLOG_BYTES = 1024 * 1024
};

struct wire {
    struct loop *loop;
    const struct wire_events *events;
    void *context;
    struct lines input;
    struct buf output;
    struct gate *input_gate, *output_gate;
    struct deferred turn;
    struct timer *next_turn;
    loop_callback *flushed;
    bool reading;
};

static void wake(void *context)
{
    struct wire *wire = context;

    loop_defer(wire->loop, &wire->turn);
}

static void end(struct wire *wire, const struct error *err)
{
    if (!wire->reading)
        return;
    wire->reading = false;
    wire->events->ended(wire->context, err);
}

static void write_output(struct wire *wire)
{
    struct error err;

    if (gate_write(wire->output_gate, STDOUT_FILENO, &wire->output))
        return;
    error_from_errno(&err, "cannot write standard output");
    buf_clear(&wire->output);
    end(wire, &err);
}

static bool may_read(const struct wire *wire)
{
    return wire->reading && wire->output.size < BACKLOG_BYTES;
}

/* Reads once at most, so that an input that never pauses leaves the loop time for the rest. */
static void read_input(struct wire *wire)
{
    struct error err;
    struct line line;

    for (bool has_read = false; may_read(wire);) {
        if (lines_take(&wire->input, &line)) {
            if (line.text.size > 0)
                wire->events->line(wire->context, &line);
        } else if (wire->input.ended) {
            end(wire, NULL);
        } else if (!gate_is_open(wire->input_gate)) {
            return;
        } else if (has_read) {
            timer_start(wire->next_turn, 0);
            return;
        } else {
            has_read = true;
            if (!lines_fill(&wire->input, &err))
                end(wire, &err);
        }
    }
}

static void take_turn(void *context)
{
    struct wire *wire = context;
    loop_callback *flushed = wire->flushed;

    write_output(wire);
    if (!timer_is_set(wire->next_turn))
        read_input(wire);
    if (flushed && wire->output.size == 0) {
        wire->flushed = NULL;
        flushed(wire->context);
    }
}

struct wire *wire_new(struct loop *loop, size_t line_limit, const struct wire_events *events, void *context)
{
    struct wire *wire = mem_alloc(sizeof(*wire));

    *wire = (struct wire){
        .loop = loop,
        .events = events,
        .context = context,
        .input = {.fd = STDIN_FILENO, .name = "standard input", .limit = line_limit},
        .input_gate = gate_new(loop, STDIN_FILENO, UV_READABLE, wake, wire),
        .output_gate = gate_new(loop, STDOUT_FILENO, UV_WRITABLE, wake, wire),
        .turn = {.run = take_turn, .context = wire},
        .next_turn = timer_new(loop, wake, wire),
        .reading = true,
    };
    wake(wire);
    return wire;
}

void wire_free(struct wire *wire)
{
    loop_cancel(wire->loop, &wire->turn);
    timer_free(wire->next_turn);
    gate_free(wire->output_gate);
    gate_free(wire->input_gate);
    buf_free(&wire->output);
    lines_free(&wire->input);
    free(wire);
}

void wire_send(struct wire *wire, struct slice line)
{
    buf_append(&wire->output, line);
    buf_append_byte(&wire->output, '\n');
    wake(wire);
}

void wire_stop_reading(struct wire *wire)
{
    wire->reading = false;
}

void wire_flush(struct wire *wire, loop_callback *done)
{
    wire->flushed = done;
    wake(wire);
}
