#include "base/loop.h"

#include "base/log.h"

#include <utlist.h>

struct loop {
    uv_loop_t uv;
    uv_prepare_t before_sleep;
    struct deferred *pending;
};

struct timer {
    uv_timer_t uv;
    loop_callback *fire;
    void *context;
};

static void run_deferred(uv_prepare_t *handle)
{
    struct loop *loop = CONTAINER_OF(handle, struct loop, before_sleep);

    while (loop->pending) {
        struct deferred *work = loop->pending;

        loop_cancel(loop, work);
        work->run(work->context);
    }
}

struct loop *loop_new(struct error *err)
{
    struct loop *loop = mem_alloc(sizeof(*loop));
    int status = uv_loop_init(&loop->uv);

    if (status < 0) {
        error_set(err, ERROR_SYSTEM, "cannot make an event loop: %s", uv_strerror(status));
        free(loop);
        return NULL;
    }
    uv_prepare_init(&loop->uv, &loop->before_sleep);
    uv_prepare_start(&loop->before_sleep, run_deferred);
    return loop;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    uv_close((uv_handle_t *)&loop->before_sleep, NULL);

    /* A close callback may close another handle, which takes one more turn. */
    for (int turn = 0; turn < 8 && uv_run(&loop->uv, UV_RUN_NOWAIT) != 0; turn++)
        continue;
    if (uv_loop_close(&loop->uv) < 0) {
        log_error("the event loop still has open handles");
        return;
    }
    free(loop);
}

uv_loop_t *loop_uv(struct loop *loop)
{
    return &loop->uv;
}

void loop_run(struct loop *loop)
{
    uv_run(&loop->uv, UV_RUN_DEFAULT);
}

void loop_stop(struct loop *loop)
{
    uv_stop(&loop->uv);
}

void loop_defer(struct loop *loop, struct deferred *work)
{
    if (!work->prev)
        DL_APPEND(loop->pending, work);
}

void loop_cancel(struct loop *loop, struct deferred *work)
{
    if (!work->prev)
        return;
    DL_DELETE(loop->pending, work);
    work->prev = work->next = NULL;
}

static void fire_timer(uv_timer_t *handle)
{
    struct timer *timer = CONTAINER_OF(handle, struct timer, uv);

    timer->fire(timer->context);
}

static void release_timer(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct timer, uv));
}

struct timer *timer_new(struct loop *loop, loop_callback *fire, void *context)
{
    struct timer *timer = mem_alloc(sizeof(*timer));

    timer->fire = fire;
    timer->context = context;
    uv_timer_init(&loop->uv, &timer->uv);
    return timer;
}

void timer_free(struct timer *timer)
{
    if (timer)
        uv_close((uv_handle_t *)&timer->uv, release_timer);
}

void timer_start(struct timer *timer, uint64_t delay_ms)
{
    /* The loop's clock stands still during a turn, which can be long. */
    uv_update_time(timer->uv.loop);
    uv_timer_start(&timer->uv, fire_timer, delay_ms, 0);
}

void timer_back_off(struct timer *timer, uint64_t *delay_ms, uint64_t longest_ms)
{
    timer_start(timer, *delay_ms);
    *delay_ms = MIN(2 * *delay_ms, longest_ms);
}

void timer_repeat(struct timer *timer, uint64_t interval_ms)
{
    uv_timer_start(&timer->uv, fire_timer, interval_ms, interval_ms);
}

void timer_stop(struct timer *timer)
{
    uv_timer_stop(&timer->uv);
}

bool timer_is_set(const struct timer *timer)
{
    return uv_is_active((const uv_handle_t *)&timer->uv);
}
