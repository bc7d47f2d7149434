/* What one run of a call gave back, gathered from a guest's frames. None of them is trusted. */
#pragma once

#include "wire/frame.h"
#include "wire/result.h"

/* A stream's head and tail, side by side. */
struct output {
    struct buf bytes;
    size_t head_size; /* where bytes were dropped, if any were */
    uint64_t total;   /* as written by the program */
};

struct output_file {
    char *path;
    unsigned mode;
    struct buf content;
    struct output_file *prev, *next;
};

enum block_state {
    BLOCK_NONE,
    BLOCK_WHOLE,
    BLOCK_TOO_LARGE
};

struct outcome {
    struct output stdout_stream;
    struct output stderr_stream;
    struct output_file *files;
    size_t file_bytes;

    struct buf block; /* the last that was complete */
    enum block_state block_state;
    struct buf open_block;
    enum block_state open_block_state;

    struct error *fault; /* why the guest could not do as asked, or NULL */
    struct frame_exit exit;
    bool timed_out;
    int64_t run_us;
};

/* Takes one of the frames that carry a call's results. `limits.max_file_bytes` also bounds a block. Fails
 * with ERROR_SANDBOX if the frame is of another type, is malformed, or goes past what the guest was told. */
bool outcome_absorb(struct outcome *outcome, struct frame frame, const struct frame_run *limits,
                    struct error *err);

struct cost outcome_cost(const struct outcome *outcome);

/* Whether the sandbox, through no fault of the call, could not start it. */
bool outcome_blames_sandbox(const struct outcome *outcome);

/* Leaves it empty, ready for another run. */
void outcome_free(struct outcome *outcome);
