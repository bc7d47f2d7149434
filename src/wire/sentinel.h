/* Finds result blocks in a tool's output as it streams by, however the reads cut it.
 *
 * A block starts after SENTINEL_BEGIN_MARKER and a line end, LF or CRLF. It ends before an LF that
 * SENTINEL_END_MARKER follows. A start inside an open block abandons that block. */
#pragma once

#include "base/slice.h"

#define SENTINEL_BEGIN_MARKER "__PARROT_TOOL_RESULT_BEGIN__"
#define SENTINEL_END_MARKER "__PARROT_TOOL_RESULT_END__"

enum sentinel_event {
    SENTINEL_BEGIN,
    SENTINEL_DATA, /* the next bytes of the open block, valid during the callback */
    SENTINEL_END,
};

typedef void sentinel_callback(void *context, enum sentinel_event event, struct slice data);

/* Set the first two members and zero the rest. There is nothing to free. */
struct sentinel {
    sentinel_callback *found;
    void *context;

    bool in_block;
    char held[sizeof(SENTINEL_BEGIN_MARKER "\r\n")]; /* the end of the last read, if a marker starts so */
    size_t held_size;
};

void sentinel_feed(struct sentinel *scanner, struct slice bytes);
