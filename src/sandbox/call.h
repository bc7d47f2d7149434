/* One program to run in a guest. Its owner embeds it, and may run it again after it has ended. */
#pragma once

#include "sandbox/outcome.h"

struct call;
struct cases;
struct slot;

struct call_events {
    /* A slot is held for the call. Follow with call_start() or call_abandon(), now or later. */
    void (*placed)(struct call *call);

    /* The pool could not give it a slot. */
    void (*refused)(struct call *call, const struct error *err);

    /* `outcome` is complete; or, if `loss` is set, the sandbox died first, perhaps before the start. */
    void (*ended)(struct call *call, const struct error *loss);
};

struct call {
    const struct call_events *events;
    struct buf request; /* the frames before RUN */
    struct frame_run run;
    void (*watch)(struct call *call, struct frame frame); /* if set, sees what `outcome` is given */
    double timeout_seconds;
    bool wants_files;    /* the result lists `files`, even if there are none */
    bool is_urgent;      /* it passes its session's line, and has a slot set aside */
    struct cases *cases; /* NULL for a single run */

    bool is_cancelled;
    struct outcome outcome;
    char container_id[72];
    struct slot *slot; /* the channel's; set from `placed` until the end */
};

static inline bool call_is_ping(const struct call *call)
{
    return call->run.flags & RUN_ECHO;
}

/* Sends the request, and starts the clock. */
void call_start(struct call *call);

/* Ends a call that has started as its timeout would, and leaves out its later cases. `ended` follows. */
void call_cancel(struct call *call);

/* Gives up a placed call, and kills it if it runs. No event follows. Harmless on any other call. */
void call_abandon(struct call *call);
