/* The event loop: libuv, with timers that are freed in one call, and work deferred to the end of a turn. */
#pragma once

#include "base/error.h"

#include <uv.h>

struct loop;
struct timer;

typedef void loop_callback(void *context);

struct loop *loop_new(struct error *err);

/* Every handle must have been closed, or be closing. */
void loop_free(struct loop *loop);

uv_loop_t *loop_uv(struct loop *loop);

/* Runs until loop_stop(). */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);

/* Work that runs once before the loop next sleeps, however often it was asked for. This is how writes
 * are batched, and how a callback is kept out of its caller's stack. Embed it in its owner. */
struct deferred {
    loop_callback *run;
    void *context;
    struct deferred *prev, *next; /* the loop's */
};

void loop_defer(struct loop *loop, struct deferred *work);

/* Call this before freeing the owner. Harmless if the work is not pending. */
void loop_cancel(struct loop *loop, struct deferred *work);

struct timer *timer_new(struct loop *loop, loop_callback *fire, void *context);

/* Safe inside the timer's own callback, and on NULL. */
void timer_free(struct timer *timer);

/* Each replaces any earlier setting. */
void timer_start(struct timer *timer, uint64_t delay_ms);
void timer_repeat(struct timer *timer, uint64_t interval_ms);
void timer_stop(struct timer *timer);

/* Starts the timer with `*delay_ms`, and doubles that for the next time, up to `longest_ms`. */
void timer_back_off(struct timer *timer, uint64_t *delay_ms, uint64_t longest_ms);

bool timer_is_set(const struct timer *timer);
