#include "cli/app.h"

#include <malloc.h>
#include <sys/resource.h>

enum {
    LARGEST_REUSED_BYTES = 32 << 20, /* of one block; glibc allows no more */
    MOST_UNUSED_BYTES = 256 << 20,
    SPARE_BYTES = 1 << 20,
    TRIM_INTERVAL_MS = 5000,
};

static void on_signal(uv_signal_t *handler, int number)
{
    struct app *app = handler->data;

    app->signal = number;
    app->interrupted(app->context);
}

/* Each container takes a descriptor, and the usual soft limit is only there for the sake of select(). */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return;
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, 65536));
    setrlimit(RLIMIT_NOFILE, &limit);
}

static void trim_heap(UNUSED void *context)
{
    malloc_trim(SPARE_BYTES);
}

/* Fresh pages cost several times as much as copying a payload into them. So what one large call frees is kept
 * for the next, and goes back to the system by the clock. */
static void reuse_freed_memory(struct app *app)
{
    mallopt(M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES);
    mallopt(M_TRIM_THRESHOLD, MOST_UNUSED_BYTES);
    app->trim = timer_new(app->loop, trim_heap, NULL);
    timer_repeat(app->trim, TRIM_INTERVAL_MS);
}

bool app_open(struct app *app, loop_callback *interrupted, void *context, struct error *err)
{
    static const int numbers[ARRAY_SIZE(app->handlers)] = {SIGTERM, SIGINT, SIGHUP};

    raise_descriptor_limit();
    *app = (struct app){.loop = loop_new(err), .interrupted = interrupted, .context = context};
    if (!app->loop)
        return false;
    app->net = net_new(app->loop, err);
    if (!app->net) {
        loop_free(app->loop);
        return false;
    }
    for (size_t i = 0; i < ARRAY_SIZE(app->handlers); i++) {
        uv_signal_init(loop_uv(app->loop), &app->handlers[i]);
        app->handlers[i].data = app;
        uv_signal_start(&app->handlers[i], on_signal, numbers[i]);
    }
    reuse_freed_memory(app);
    return true;
}

void app_close(struct app *app)
{
    for (size_t i = 0; i < ARRAY_SIZE(app->handlers); i++)
        uv_close((uv_handle_t *)&app->handlers[i], NULL);
    timer_free(app->trim);
    net_free(app->net);
    loop_free(app->loop);
}
