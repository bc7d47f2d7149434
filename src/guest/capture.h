/* One of a call's output streams. The first half of what may be kept is sent as it comes; the last half waits
 * in a ring for the end, so a program that prints without end costs the channel nothing. */
#pragma once

#include "guest/link.h"
#include "wire/sentinel.h"

struct capture {
    /* Set once */
    struct link *link;
    enum frame_type type;

    int fd; /* to poll; -1 when the stream has ended */
    uint32_t call;
    uint64_t total; /* bytes read */
    uint64_t head_limit, tail_limit, live_limit;
    struct buf tail;
    struct sentinel blocks; /* unused if it has no callback */
};

/* Makes the pipe, and gives its other end to the caller. */
bool capture_open(struct capture *capture, uint32_t call, const struct frame_run *run, int *write_fd,
                  struct error *err);

/* Acts on what poll() reported. */
void capture_poll(struct capture *capture, int events);

/* Sends all that is left, once the writers are dead. Harmless if it was never opened. */
void capture_finish(struct capture *capture);
