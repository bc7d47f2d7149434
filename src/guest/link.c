#include "guest/link.h"

#include "base/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 * 1024,
    CONGESTED_BYTES = 128 * 1024,
};

#define SILENCE_US (FRAME_SILENCE_SECONDS * US_PER_SECOND)

struct link link_open(int input_fd, int output_fd, bool expects_heartbeats)
{
    fcntl(input_fd, F_SETFL, O_NONBLOCK);
    fcntl(output_fd, F_SETFL, O_NONBLOCK);
    return (struct link){
        .input_fd = input_fd,
        .output_fd = output_fd,
        .heard_us = clock_now_us(),
        .expects_heartbeats = expects_heartbeats,
    };
}

void link_free(struct link *link)
{
    buf_free(&link->input);
    buf_free(&link->output);
}

bool link_receive(struct link *link)
{
    buf_consume(&link->input, link->taken);
    link->taken = 0;

    ssize_t count = read(link->input_fd, buf_reserve(&link->input, READ_BYTES), READ_BYTES);

    if (count <= 0) {
        link->closed |= count == 0 || errno != EAGAIN;
        return false;
    }
    buf_commit(&link->input, (size_t)count);
    link->heard_us = clock_now_us();
    return true;
}

bool link_next(struct link *link, struct frame *frame)
{
    struct slice rest = slice_after(buf_slice(&link->input), link->taken);
    struct error err;

    if (!frame_take(&rest, frame, &err))
        link->closed = true;
    link->taken += frame->whole.size;
    return frame->type != 0;
}

void link_flush(struct link *link)
{
    if (link->output.size == 0)
        return;

    ssize_t count = write(link->output_fd, link->output.data, link->output.size);

    if (count >= 0) {
        buf_consume(&link->output, (size_t)count);
        link->written += (uint64_t)count;
    } else if (errno != EAGAIN) {
        link->closed = true;
    }
}

bool link_is_congested(const struct link *link)
{
    return link->output.size >= CONGESTED_BYTES;
}

void link_relieve(struct link *link)
{
    while (link_is_congested(link) && !link->closed) {
        struct pollfd writable = {link->output_fd, POLLOUT, 0};

        poll_until(&writable, 1, clock_now_us() + SILENCE_US);
        link->closed = !writable.revents;
        link_flush(link);
    }
    if (link->closed)
        buf_clear(&link->output);
}

int64_t link_check_silence(struct link *link)
{
    if (!link->expects_heartbeats)
        return NEVER;

    int64_t deadline_us = link->heard_us + SILENCE_US;

    /* It may be this process that was held up, so look once more. */
    if (clock_now_us() >= deadline_us && !link_receive(link))
        link->closed = true;
    return deadline_us;
}

void link_put_fault(struct link *link, uint32_t call, const struct error *err)
{
    uint32_t kind = err->kind == ERROR_SYSTEM ? ERROR_SANDBOX : err->kind;

    frame_put_prefixed(&link->output, FRAME_FAULT, call, BYTES_OF(kind), slice_of(err->message));
}

void link_put_exit(struct link *link, uint32_t call, const struct frame_exit *status)
{
    frame_put(&link->output, FRAME_EXIT, call, BYTES_OF(*status));
}

void link_put_release(struct link *link, uint32_t call, const struct error *reason)
{
    if (reason)
        frame_put(&link->output, FRAME_RETIRE, call, slice_of(reason->message));
    else
        frame_put(&link->output, FRAME_READY, call, SLICE(""));
}

void link_put_credit(struct link *link, uint32_t call, uint32_t *owed)
{
    if (*owed < FRAME_WINDOW_BYTES / 2)
        return;
    frame_put(&link->output, FRAME_CREDIT, call, BYTES_OF(*owed));
    *owed = 0;
}

void poll_until(struct pollfd *fds, size_t count, int64_t deadline_us)
{
    int64_t wait_us = deadline_us == NEVER ? 0 : MAX(deadline_us - clock_now_us(), 0);
    struct timespec timeout = {wait_us / US_PER_SECOND, wait_us % US_PER_SECOND * 1000};

    if (ppoll(fds, count, deadline_us == NEVER ? NULL : &timeout, NULL) >= 0)
        return;

    /* Tool code can lower our limit on descriptors until poll() refuses. See its call out all the same. */
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    for (size_t i = 0; i < count; i++)
        fds[i].revents = (short)(fds[i].fd >= 0 ? fds[i].events : 0);
}
