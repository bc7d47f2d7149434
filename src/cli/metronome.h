/* Beats at a fixed rate, on a timerfd: the loop's own timers count whole milliseconds. */
#pragma once

#include "base/loop.h"

struct metronome;

/* The first beat is at once. One call of `beat` may stand for several, if the loop was busy. */
struct metronome *metronome_start(struct loop *loop, size_t per_second, loop_callback *beat, void *context,
                                  struct error *err);

/* Safe on NULL. */
void metronome_free(struct metronome *metronome);

/* How many beats have been heard. */
size_t metronome_count(const struct metronome *metronome);

/* When a beat, counted from 0, is due, on the clock of clock_now_us(). */
int64_t metronome_due_us(const struct metronome *metronome, size_t beat);
