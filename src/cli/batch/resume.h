/* Takes up a batch from what an earlier run left in the output and its spill. */
#pragma once

#include "cli/batch/lines.h"
#include "cli/batch/output.h"
#include "cli/batch/tally.h"

/* Reads the input to its end, and checks each record against its line before changing anything. Then cuts
 * the output at its first line that must run again, having moved the results after that to the spill. A
 * result is in one file or both at every moment. Counts the results that stay. */
bool resume_prepare(struct lines *input, struct output *output, struct tally *tally, struct error *err);
