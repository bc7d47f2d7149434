/* One of a call's output streams. The first half of what may be kept is sent as it comes; the last half waits
 * in a ring for the end, so a program that prints without end costs the channel nothing. */
#pragma once

#include "guest/link.h"
#include "wire/sentinel.h"

struct capture {
    /* Set once */
    struct link *link;
    enum frame_type type;

    int fd;       /* to poll; -1 when the stream has ended */
    int write_fd; /* the pipe's other end, or -1. While that is held, the writers' exits wake no one */
    uint32_t call;
    uint64_t total; /* bytes read */
    uint64_t head_limit, tail_limit, live_limit;
    struct buf tail;
    struct sentinel blocks; /* unused if it has no callback */
};

/* Makes the pipe, unless it is there. capture_open() does too, but a call need not wait for it. */
bool capture_prepare(struct capture *capture, struct error *err);

bool capture_open(struct capture *capture, uint32_t call, const struct frame_run *run, struct error *err);

/* Acts on what poll() reported. */
void capture_poll(struct capture *capture, int events);

/* Sends all that is left, once the writers are dead. Harmless if it was never opened. */
void capture_finish(struct capture *capture);
void capture_close(struct capture *capture);
