#include "guest/background.h"

#include <inttypes.h>

/* Of the processes that have ended, the last stay readable. */
enum {
    MAX_ENDED = 64,
    MAX_ENDED_BACKLOGS = 8, /* their output together is at most that of this many full streams */
};

void background_put_state(struct link *link, uint32_t call, const struct frame_process *state)
{
    frame_put(&link->output, FRAME_BLOCK_BEGIN, call, SLICE(""));
    frame_put(&link->output, FRAME_BLOCK_DATA, call, BYTES_OF(*state));
    frame_put(&link->output, FRAME_BLOCK_END, call, SLICE(""));
}

static void set_running(struct background *background, unsigned count)
{
    bool any = count > 0;

    if (any != (background->running > 0))
        frame_put(&background->link->output, FRAME_BACKGROUND, 0, BYTES_OF(any));
    background->running = count;
}

struct process *background_add(struct background *background, uint32_t call, size_t max_bytes)
{
    struct process *process = mem_alloc(sizeof(*process));

    *process = (struct process){
        .id = ++background->last_id, .max_bytes = max_bytes, .running = true, .next = background->processes};
    background->processes = process;
    set_running(background, background->running + 1);
    background_put_state(background->link, call, &(struct frame_process){.id = process->id, .running = true});
    return process;
}

void process_absorb(struct process *process, struct frame *frame)
{
    uint64_t offset;

    if (frame->type == FRAME_EXIT)
        frame_take_prefix(frame, &process->exit, sizeof(process->exit));
    if ((frame->type == FRAME_STDOUT || frame->type == FRAME_STDERR) &&
        frame_take_prefix(frame, &offset, sizeof(offset)))
        backlog_append(&process->streams[frame->type - FRAME_STDOUT], frame->payload, process->max_bytes);
}

static void forget(struct process **place)
{
    struct process *process = *place;

    *place = process->next;
    for (size_t i = 0; i < FRAME_STREAMS; i++)
        buf_free(&process->streams[i].bytes);
    free(process);
}

static void forget_oldest(struct background *background)
{
    size_t count = 0;
    size_t bytes = 0;

    for (struct process **place = &background->processes, *process; (process = *place);) {
        count += !process->running;
        for (size_t i = 0; i < FRAME_STREAMS && !process->running; i++)
            bytes += process->streams[i].bytes.size;
        if (!process->running && (count > MAX_ENDED || bytes / MAX_ENDED_BACKLOGS > process->max_bytes))
            forget(place);
        else
            place = &process->next;
    }
}

void background_end(struct background *background, struct process *process)
{
    struct process **place = &background->processes;

    while (*place != process)
        place = &(*place)->next;
    *place = process->next;
    process->next = background->processes;
    background->processes = process;
    process->running = false;
    set_running(background, background->running - 1);
    forget_oldest(background);
}

struct process *background_find(const struct background *background, uint64_t id, struct error *err)
{
    for (struct process *process = background->processes; process; process = process->next)
        if (process->id == id)
            return process;
    error_set(err, ERROR_TOOL_ERROR,
              id <= background->last_id ? "process " FRAME_PROCESS_PREFIX "%" PRIu64
                                          " has ended, and was forgotten to make room for later ones"
                                        : "this session has no process " FRAME_PROCESS_PREFIX "%" PRIu64
                                          "; give the `process_id` that `shell` returned",
              id);
    return NULL;
}

void background_free(struct background *background)
{
    while (background->processes)
        forget(&background->processes);
}
