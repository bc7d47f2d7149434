/* Writes a batch's records in input order. Beside a named file, those that wait for their turn are kept in
 * FILE.pending, where they outlive the process. */
#pragma once

#include "cli/batch/gate.h"
#include "cli/batch/spill.h"

struct output {
    int fd;
    const char *name;
    bool resumable; /* it is a named file */
    struct spill *spill;
    struct buf due; /* records that have had their turn, and are not written yet */
    bool broken;    /* the spill may hold the only copy of a record, whatever its index says */
};

enum output_state {
    OUTPUT_IDLE,    /* the next record has yet to come */
    OUTPUT_BUSY,    /* more can be written at once */
    OUTPUT_BLOCKED, /* until its gate opens */
};

/* With no `path`, standard output. Changes no file that holds anything, and refuses one unless `resume` is
 * set. Call output_close() either way. */
bool output_open(struct output *output, const char *path, int input_fd, bool resume, struct error *err);

/* Writes a share of the records whose turn has come, small enough to keep the loop turning. */
bool output_advance(struct output *output, struct gate *gate, enum output_state *state, struct error *err);

/* Saves what waits, or removes FILE.pending if nothing does. */
bool output_close(struct output *output, struct error *err);
