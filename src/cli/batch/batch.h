/* Runs a batch: sends each line of the input that has no result yet, and hands the results to the output. */
#pragma once

#include "cli/batch/lines.h"
#include "cli/batch/output.h"
#include "cli/batch/tally.h"
#include "config/config.h"

struct batch_plan {
    const struct config *config; /* its first queue is used; with none, a worker in this process */
    struct lines *input;
    struct output *output;
    struct tally *tally;
    size_t most_calls; /* in flight */
    bool show_progress;
};

struct batch_outcome {
    bool complete; /* every line's result is written */
    int signal;    /* that interrupted it, or 0 */
    size_t unanswered;
    int64_t elapsed_us;
};

/* Fails if the input, the output or the broker does. `outcome` is set either way. */
bool batch_run(const struct batch_plan *plan, struct batch_outcome *outcome, struct error *err);
