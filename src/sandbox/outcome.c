#include "sandbox/outcome.h"

#include <utlist.h>

static bool absorb_output(struct output *output, struct frame frame, uint64_t limit)
{
    uint64_t offset;

    if (!frame_take_prefix(&frame, &offset, sizeof(offset)) || offset < output->total ||
        offset > INT64_MAX / 2 || output->bytes.size + frame.payload.size > limit)
        return false;
    if (offset > output->total)
        output->head_size = output->bytes.size;
    buf_append(&output->bytes, frame.payload);
    output->total = offset + frame.payload.size;
    return true;
}

static bool absorb_file(struct outcome *outcome, struct frame frame, uint64_t limit)
{
    uint32_t mode = 0;

    if (frame.type == FRAME_FILE &&
        (!frame_take_prefix(&frame, &mode, sizeof(mode)) || frame.payload.size == 0))
        return false;
    outcome->file_bytes += frame.payload.size;
    if (outcome->file_bytes > limit)
        return false;
    if (frame.type == FRAME_FILE_DATA) {
        if (outcome->files)
            buf_append(&outcome->files->prev->content, frame.payload);
        return outcome->files;
    }

    struct output_file *file = mem_alloc(sizeof(*file));

    file->path = mem_format("%.*s", SLICE_ARG(frame.payload));
    file->mode = mode & 0777;
    DL_APPEND(outcome->files, file);
    return true;
}

static void absorb_block(struct outcome *outcome, struct frame frame, uint64_t limit)
{
    if (frame.type == FRAME_BLOCK_BEGIN) {
        buf_clear(&outcome->open_block);
        outcome->open_block_state = BLOCK_WHOLE;
    } else if (frame.type == FRAME_BLOCK_DATA && outcome->open_block_state == BLOCK_WHOLE) {
        if (outcome->open_block.size + frame.payload.size <= limit)
            buf_append(&outcome->open_block, frame.payload);
        else
            outcome->open_block_state = BLOCK_TOO_LARGE;
    } else if (frame.type == FRAME_BLOCK_END && outcome->open_block_state != BLOCK_NONE) {
        buf_free(&outcome->block);
        outcome->block = outcome->open_block;
        outcome->block_state = outcome->open_block_state;
        outcome->open_block = (struct buf){0};
        outcome->open_block_state = BLOCK_NONE;
    }
}

static bool absorb_fault(struct outcome *outcome, struct frame frame)
{
    uint32_t kind;

    if (!frame_take_prefix(&frame, &kind, sizeof(kind)) || kind == ERROR_NONE)
        return false;
    if (!outcome->fault) {
        outcome->fault = mem_alloc(sizeof(*outcome->fault));
        error_set(outcome->fault, MIN(kind, ERROR_SANDBOX), "%.*s", SLICE_ARG(frame.payload));
    }
    return true;
}

static bool absorb(struct outcome *outcome, struct frame frame, const struct frame_run *limits)
{
    switch (frame.type) {
    case FRAME_STDOUT:
        return absorb_output(&outcome->stdout_stream, frame, limits->max_output_bytes);
    case FRAME_STDERR:
        return absorb_output(&outcome->stderr_stream, frame, limits->max_output_bytes);
    case FRAME_LIVE_STDOUT:
    case FRAME_LIVE_STDERR:
        return limits->flags & RUN_STREAM;
    case FRAME_FILE:
    case FRAME_FILE_DATA:
        return absorb_file(outcome, frame, limits->max_file_bytes);
    case FRAME_BLOCK_BEGIN:
    case FRAME_BLOCK_DATA:
    case FRAME_BLOCK_END:
        absorb_block(outcome, frame, limits->max_file_bytes);
        return true;
    case FRAME_FAULT:
        return absorb_fault(outcome, frame);
    case FRAME_EXIT:
        return frame_take_prefix(&frame, &outcome->exit, sizeof(outcome->exit));
    default:
        return false;
    }
}

bool outcome_absorb(struct outcome *outcome, struct frame frame, const struct frame_run *limits,
                    struct error *err)
{
    return absorb(outcome, frame, limits) ||
           error_set(err, ERROR_SANDBOX, "the guest sent a frame of type %d that breaks the protocol",
                     frame.type);
}

struct cost outcome_cost(const struct outcome *outcome)
{
    /* Far above any true figure, and low enough that sums cannot overflow. */
    const uint64_t highest = UINT64_C(1) << 48;

    return (struct cost){outcome->run_us, (int64_t)MIN(outcome->exit.cpu_us, highest),
                         (int64_t)MIN(outcome->exit.peak_memory_bytes, highest)};
}

bool outcome_blames_sandbox(const struct outcome *outcome)
{
    return outcome->fault && outcome->fault->kind == ERROR_SANDBOX;
}

void outcome_free(struct outcome *outcome)
{
    struct output_file *file;
    struct output_file *next;

    DL_FOREACH_SAFE(outcome->files, file, next) {
        free(file->path);
        buf_free(&file->content);
        free(file);
    }
    buf_free(&outcome->stdout_stream.bytes);
    buf_free(&outcome->stderr_stream.bytes);
    buf_free(&outcome->block);
    buf_free(&outcome->open_block);
    free(outcome->fault);
    *outcome = (struct outcome){0};
}
