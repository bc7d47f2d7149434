#include "cli/metronome.h"

#include "base/clock.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_SECOND (NS_PER_US * US_PER_SECOND)

struct metronome {
    uv_poll_t poll;
    int fd;
    int64_t first_ns, interval_ns;
    size_t count;
    loop_callback *beat;
    void *context;
};

static struct timespec as_timespec(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / NS_PER_SECOND, .tv_nsec = ns % NS_PER_SECOND};
}

static void on_readable(uv_poll_t *poll, UNUSED int status, UNUSED int events)
{
    struct metronome *metronome = CONTAINER_OF(poll, struct metronome, poll);
    uint64_t beats;

    if (read(metronome->fd, &beats, sizeof beats) != sizeof beats)
        return;
    metronome->count += beats;
    metronome->beat(metronome->context);
}

struct metronome *metronome_start(struct loop *loop, size_t per_second, loop_callback *beat, void *context,
                                  struct error *err)
{
    struct metronome *metronome = mem_alloc(sizeof *metronome);

    *metronome = (struct metronome){.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC),
                                    .first_ns = clock_now_us() * NS_PER_US,
                                    .interval_ns = NS_PER_SECOND / (int64_t)per_second,
                                    .beat = beat,
                                    .context = context};

    const struct itimerspec schedule = {.it_value = as_timespec(metronome->first_ns),
                                        .it_interval = as_timespec(metronome->interval_ns)};

    if (metronome->fd < 0 || timerfd_settime(metronome->fd, TFD_TIMER_ABSTIME, &schedule, NULL) < 0 ||
        uv_poll_init(loop_uv(loop), &metronome->poll, metronome->fd) < 0) {
        error_set(err, ERROR_SYSTEM, "cannot make a timer: %s", strerror(errno));
        if (metronome->fd >= 0)
            close(metronome->fd);
        free(metronome);
        return NULL;
    }
    uv_poll_start(&metronome->poll, UV_READABLE, on_readable);
    return metronome;
}

static void release(uv_handle_t *handle)
{
    struct metronome *metronome = CONTAINER_OF(handle, struct metronome, poll);

    close(metronome->fd);
    free(metronome);
}

void metronome_free(struct metronome *metronome)
{
    if (metronome)
        uv_close((uv_handle_t *)&metronome->poll, release);
}

size_t metronome_count(const struct metronome *metronome)
{
    return metronome->count;
}

int64_t metronome_due_us(const struct metronome *metronome, size_t beat)
{
    return (metronome->first_ns + (int64_t)beat * metronome->interval_ns) / NS_PER_US;
}
