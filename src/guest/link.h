/* Frames over a pair of non-blocking descriptors: to the worker, or between the router and a keeper. */
#pragma once

#include "wire/frame.h"

#include <poll.h>

#define NEVER INT64_MAX

struct link {
    int input_fd, output_fd;
    struct buf input;
    struct buf output; /* append frames here */
    size_t taken;      /* bytes of `input` that link_next() has handed out */
    uint64_t written;  /* bytes, in all */
    int64_t heard_us;
    bool expects_heartbeats;
    bool closed; /* the other end is gone, is silent, or makes no sense */
};

/* Makes the descriptors non-blocking. They stay the caller's to close. */
struct link link_open(int input_fd, int output_fd, bool expects_heartbeats);
void link_free(struct link *link);

/* Reads once, and returns whether anything came. */
bool link_receive(struct link *link);

/* Takes the next whole frame, which is valid until the link is next read. */
bool link_next(struct link *link, struct frame *frame);

/* Writes what can be written now. */
void link_flush(struct link *link);

/* Whether so much waits to be written that no more should be made. */
bool link_is_congested(const struct link *link);

/* Blocks until it is not. The other end always reads, so this cannot deadlock. */
void link_relieve(struct link *link);

/* Closes a link that has been silent for too long, or else says when to ask again. */
int64_t link_check_silence(struct link *link);

void link_put_fault(struct link *link, uint32_t call, const struct error *err);
void link_put_exit(struct link *link, uint32_t call, const struct frame_exit *status);

/* READY, or RETIRE if there is a reason. */
void link_put_release(struct link *link, uint32_t call, const struct error *reason);

/* Sends `owed` and zeroes it, once it is large enough to be worth a frame. */
void link_put_credit(struct link *link, uint32_t call, uint32_t *owed);

/* poll(), until a time on clock_now_us()'s clock or NEVER. It may report events that are not there. */
void poll_until(struct pollfd *fds, size_t count, int64_t deadline_us);
