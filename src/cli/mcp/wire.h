/* Lines to and from the client, on standard input and output. Neither blocks the loop, and while much output
 * is unread no more input is taken. */
#pragma once

#include "base/loop.h"
#include "cli/batch/lines.h"

struct wire;

struct wire_events {
    /* Never blank. */
    void (*line)(void *context, const struct line *line);

    /* Comes once: the input has ended, or either descriptor has failed, which `err` then says. */
    void (*ended)(void *context, const struct error *err);
};

struct wire *wire_new(struct loop *loop, size_t line_limit, const struct wire_events *events, void *context);
void wire_free(struct wire *wire);

/* Copies `line`, which has no newline. */
void wire_send(struct wire *wire, struct slice line);

/* No more events come. Output is still written. */
void wire_stop_reading(struct wire *wire);

/* Calls `done` once all output is written, or cannot be. */
void wire_flush(struct wire *wire, loop_callback *done);
