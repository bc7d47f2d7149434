/* One report from the snapshots of many workers. docs/status.md describes it. */
#pragma once

#include "worker/status_figures.h"

enum {
    STATUS_STEP_MS = 2000, /* the history has a point for each, and a snapshot follows each */
    STATUS_STEPS = 61,     /* the report leaves out the last, which some workers have yet to tell of */

    /* What bounds a snapshot */
    STATUS_LIST_LENGTH = 10,
    STATUS_MAX_RULES = 100,
    STATUS_NAME_BYTES = 128,
};

/* Appends a JSON object. `snapshots` has one to a line; a line that is not one is passed over, as is any but
 * the first from an address. `notice` is for the reader, and may be NULL. */
void status_write_report(struct slice snapshots, const char *notice, struct buf *out);
