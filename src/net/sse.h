/* Server-sent events, each with a name and one line of JSON. */
#pragma once

#include "base/buf.h"

#define SSE_TYPE "text/event-stream"
#define SSE_KEEP_ALIVE ": keep-alive\n\n"

void sse_put(struct buf *out, const char *name, struct slice json);

/* Starts zeroed. Append what arrives to `input`. */
struct sse_reader {
    struct buf input;
    size_t searched; /* bytes of `input` that are known to hold no line's end */
    struct buf name; /* of the event that sse_next() last found, until it is called again */
    struct buf data;
    bool is_whole;
};

/* Returns whether another event has arrived in full. */
bool sse_next(struct sse_reader *reader);

void sse_free(struct sse_reader *reader);
