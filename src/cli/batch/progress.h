/* A progress bar on standard error, which must be a terminal. A zeroed struct has not been drawn. */
#pragma once

#include "cli/batch/tally.h"

#include <stdint.h>

enum {
    PROGRESS_INTERVAL_MS = 200,
    PROGRESS_SAMPLES = 100, /* the rate is that of the last 20 s */
};

struct progress {
    struct sample {
        int64_t elapsed_us;
        size_t calls;
    } samples[PROGRESS_SAMPLES];
    size_t draws;
    bool visible;
};

void progress_draw(struct progress *progress, const struct tally *tally, int64_t elapsed_us);

/* Call this before writing anything else to the terminal. */
void progress_erase(struct progress *progress);
