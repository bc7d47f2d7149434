/* Turns a fuzzer's input into what a guest might send, so that it need not guess sizes and call ids.
 *
 * The input is a series of fields with `|` between them. A field's first letter names a frame (see `kinds`
 * in guest.c), and the rest is the payload. Any other field is sent as it is. */
#pragma once

#include "tests/fuzz/fuzz.h"
#include "wire/frame.h"

/* Frames are for the call `id_step`, and for one `id_step` higher after each READY. */
void guest_write(struct buf *frames, struct slice script, uint32_t id_step);
