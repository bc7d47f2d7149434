#include "base/log.h"
#include "cli/app.h"
#include "cli/cli.h"
#include "worker/worker.h"

struct service {
    struct app app;
    const struct config *config;
    const char *name;
    struct worker *worker; /* NULL once stopped */
    bool draining;
    int status;
};

static void on_ready(void *context)
{
    const struct service *service = context;

    log_info("worker %s is ready", service->name);
}

static void on_stopped(void *context, const struct error *failure)
{
    struct service *service = context;

    if (failure)
        service->status = cli_fail(failure);
    else if (service->draining)
        log_info("worker %s has stopped", service->name);
    service->worker = NULL;
    loop_stop(service->app.loop);
}

static void on_signal(void *context)
{
    struct service *service = context;

    if (!service->worker)
        return;
    if (service->app.signal == SIGHUP) {
        log_info("HUP is ignored; to change the configuration, restart the worker");
        return;
    }
    log_info("%s", service->draining ? "stopping now" : "draining; a second signal stops at once");
    worker_drain(service->worker, service->draining ? 0 : service->config->drain_seconds);
    service->draining = true;
}

static bool connect_all(struct service *service, struct error *err)
{
    for (size_t i = 0; i < service->config->queue_count; i++) {
        struct queue *queue = queue_open(service->app.net, &service->config->queues[i], service->name, err);

        if (!queue)
            return false;
        worker_add_queue(service->worker, queue);
    }
    return worker_prepare(service->worker, err);
}

static int serve(const struct config *config)
{
    static const struct worker_events events = {on_ready, on_stopped};
    AUTO_FREE char *name = worker_make_name();
    struct service service = {.config = config, .name = name};
    struct error err;

    if (!app_open(&service.app, on_signal, &service, &err))
        return cli_fail(&err);
    service.worker = worker_new(service.app.net, config, name, WORKER_SERVICE, &events, &service);
    if (!connect_all(&service, &err)) {
        service.status = cli_fail(&err);
        worker_drain(service.worker, 0);
    }
    loop_run(service.app.loop);
    app_close(&service.app);
    return service.status;
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {CLI_COMMON_OPTIONS};
    const char *config_path = NULL;
    struct error err;

    cli_next_option(&serve_command, argc, argv, options, &config_path);
    if (optind < argc)
        return cli_misuse(&serve_command, "unexpected argument `%s`", argv[optind]);

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    if (config->queue_count == 0)
        return cli_misuse(&serve_command, "there is no queue to serve: give -c a file with, for example,\n"
                                          "  {\"queues\": [{\"url\": \"redis://127.0.0.1:6379\"}]}");
    return serve(config);
}

const struct command serve_command = {
    .name = "serve",
    .summary = "take calls from the queues, and run them",
    .usage = "Usage: toolq serve [-c FILE]\n"
             "Takes calls from the configured queues, runs each in a sandbox, and publishes its result.\n"
             "TERM or INT drains: running calls get `drain_seconds`. A second signal stops at "
             "once.\n\n" CLI_COMMON_USAGE,
    .run = run,
};
