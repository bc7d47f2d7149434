/* A session's background processes, as the router knows them. Each is a call whose keeper stays with it, and
 * whose frames end here instead of with the worker. So its output outlasts even that keeper. */
#pragma once

#include "guest/backlog.h"
#include "guest/link.h"

struct process {
    uint64_t id;
    struct backlog streams[FRAME_STREAMS];
    size_t max_bytes; /* of each */
    bool running;
    bool doomed;            /* the router is to cancel it */
    struct frame_exit exit; /* once it no longer runs */
    struct process *next;
};

struct background {
    struct link *link;         /* to the worker */
    struct process *processes; /* newest first, where one that ends is new again */
    uint64_t last_id;
    unsigned running;
};

/* Makes a process of a call that has started, and gives the worker its id in a block. It is valid until
 * background_end(). */
struct process *background_add(struct background *background, uint32_t call, size_t max_bytes);

/* Takes a frame that its keeper meant for the worker. */
void process_absorb(struct process *process, struct frame *frame);

/* Its slot is free again. Older processes may be forgotten. */
void background_end(struct background *background, struct process *process);

struct process *background_find(const struct background *background, uint64_t id, struct error *err);

/* Sends a result block that holds `state`. */
void background_put_state(struct link *link, uint32_t call, const struct frame_process *state);

void background_free(struct background *background);
