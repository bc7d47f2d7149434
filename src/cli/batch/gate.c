#include "cli/batch/gate.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <unistd.h>

struct gate {
    uv_poll_t watcher;
    int fd;
    int event;
    loop_callback *opened;
    void *context;
};

struct gate *gate_new(struct loop *loop, int fd, int event, loop_callback *opened, void *context)
{
    struct gate *gate = mem_alloc(sizeof(*gate));
    int flags = fcntl(fd, F_GETFL);

    *gate = (struct gate){.fd = fd, .event = event, .opened = opened, .context = context};
    if (uv_poll_init(loop_uv(loop), &gate->watcher, fd) < 0) {
        free(gate);
        return NULL;
    }
    fcntl(fd, F_SETFL, flags); /* libuv has set O_NONBLOCK */
    return gate;
}

static void release(uv_handle_t *watcher)
{
    free(CONTAINER_OF(watcher, struct gate, watcher));
}

void gate_free(struct gate *gate)
{
    if (gate)
        uv_close((uv_handle_t *)&gate->watcher, release);
}

/* An error opens the gate too: the next read or write names it. */
static void on_event(uv_poll_t *watcher, UNUSED int status, UNUSED int events)
{
    struct gate *gate = CONTAINER_OF(watcher, struct gate, watcher);

    uv_poll_stop(watcher);
    gate->opened(gate->context);
}

bool gate_is_open(struct gate *gate)
{
    if (!gate)
        return true;

    struct pollfd probe = {.fd = gate->fd, .events = gate->event == UV_READABLE ? POLLIN : POLLOUT};

    if (poll(&probe, 1, 0) > 0)
        return true;
    uv_poll_start(&gate->watcher, gate->event, on_event);
    return false;
}

bool gate_write(struct gate *gate, int fd, struct buf *bytes)
{
    while (bytes->size > 0 && gate_is_open(gate)) {
        ssize_t count = write(fd, bytes->data, MIN(bytes->size, gate ? PIPE_BUF : SSIZE_MAX));

        if (count < 0 && errno != EINTR && errno != EAGAIN)
            return false;
        buf_consume(bytes, (size_t)MAX(count, 0));
    }
    return true;
}
