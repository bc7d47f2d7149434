/* Shows a call's output as its events come, and at the end, whatever more its result holds. */
#pragma once

#include "cli/batch/gate.h"
#include "wire/output.h"

/* Starts zeroed. */
struct echo {
    struct echo_stream {
        struct gate *gate;
        struct buf unwritten;
        int64_t shown; /* the bytes that came with no gap */
        int64_t total; /* those that are known to have been written */
    } streams[OUTPUT_STREAM_COUNT];
    int64_t attempt;
    struct error failure;
    loop_callback *failed;
    void *context;
};

/* Between start and stop, output is written without blocking the loop. `failed` is called if it cannot be. */
void echo_start(struct echo *echo, struct loop *loop, loop_callback *failed, void *context);
void echo_event(struct echo *echo, struct slice text);
void echo_stop(struct echo *echo);

/* Takes from a program's result what no event has shown. Returns false if that leaves a gap. */
bool echo_complete(struct echo *echo, struct slice payload);

/* Writes all that is left through stdio. */
void echo_flush(struct echo *echo);

void echo_free(struct echo *echo);
#define AUTO_ECHO CLEANUP(echo_free)
