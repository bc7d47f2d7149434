#include "cli/app.h"

#include <sys/resource.h>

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
    return true;
}

void app_close(struct app *app)
{
    for (size_t i = 0; i < ARRAY_SIZE(app->handlers); i++)
        uv_close((uv_handle_t *)&app->handlers[i], NULL);
    net_free(app->net);
    loop_free(app->loop);
}
