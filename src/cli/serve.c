#include "base/json.h"
#include "base/log.h"
#include "cli/app.h"
#include "cli/cli.h"
#include "queues/http/open.h"
#include "worker/metrics.h"
#include "worker/status.h"
#include "worker/worker.h"

struct service {
    struct app app;
    const struct config *config;
    const char *config_path;
    const char *name;
    struct worker *worker;      /* NULL once stopped */
    struct http_server *server; /* NULL if there is no listener */
    bool draining;
    int status;
};

static void on_ready(void *context)
{
    const struct service *service = context;

    log_info("worker %s is ready", service->name);
}

static void on_server_closed(void *context)
{
    struct service *service = context;

    loop_stop(service->app.loop);
}

static void on_stopped(void *context, const struct error *failure)
{
    struct service *service = context;

    if (failure)
        service->status = cli_fail(failure);
    else if (service->draining)
        log_info("worker %s has stopped", service->name);
    service->worker = NULL;
    if (service->server)
        http_server_close(service->server, on_server_closed, service);
    else
        loop_stop(service->app.loop);
}

static void reload(struct service *service)
{
    struct error err;
    AUTO_CONFIG struct config *config = config_load(service->config_path, &err);
    bool reloaded = config && worker_reload(service->worker, config->policy, &err);

    stats_count_reload(service->worker, reloaded);
    if (!reloaded) {
        log_error("the policy is not reloaded, and the old one stays in force: %s", err.message);
        return;
    }
    if (strcmp(config->digest_beside_policy, service->config->digest_beside_policy) != 0)
        log_warning("settings outside `policy` have changed, and take effect only at a restart");
    log_info("the policy is reloaded");
}

static void on_signal(void *context)
{
    struct service *service = context;

    if (!service->worker)
        return;
    if (service->app.signal == SIGHUP) {
        reload(service);
        return;
    }
    log_info("%s", service->draining ? "stopping now" : "draining; a second signal stops at once");
    if (service->server)
        http_server_drain(service->server);
    worker_drain(service->worker, service->draining ? 0 : service->config->drain_seconds);
    service->draining = true;
}

static void tell_live(UNUSED void *context, struct http_incoming *request, UNUSED struct buf *body)
{
    http_reply(request, HTTP_OK, HTTP_JSON, SLICE("{\"live\":true}"));
}

static void name_if_down(struct buf *list, const char *name, bool is_down)
{
    if (!is_down)
        return;
    json_comma(list);
    json_quote(list, slice_of(name));
}

/* Anyone may ask, so the answer names no server. */
static void tell_ready(void *context, struct http_incoming *request, UNUSED struct buf *body)
{
    const struct worker *worker = ((const struct service *)context)->worker;
    struct worker_health health =
        worker ? worker_health(worker) : (struct worker_health){.state = "draining"};
    bool ignores_broker = slice_equal(http_parameter(request, "ignore"), SLICE("broker"));
    bool ready = health.takes_calls && (ignores_broker || worker_is_ready(worker));
    AUTO_BUF struct buf answer = {0};

    buf_printf(&answer, "{\"ready\":%s,\"state\":\"%s\",\"down\":[", ready ? "true" : "false", health.state);
    name_if_down(&answer, "broker", health.brokers_down > 0);
    name_if_down(&answer, "engine", health.engines_down > 0 || health.is_stranded);
    name_if_down(&answer, "store", health.store_is_down);
    buf_append_text(&answer, "]}");
    http_reply(request, ready ? HTTP_OK : HTTP_UNAVAILABLE, HTTP_JSON, buf_slice(&answer));
}

static void tell_metrics(void *context, struct http_incoming *request, UNUSED struct buf *body)
{
    const struct service *service = context;
    AUTO_BUF struct buf text = {0};

    if (!service->worker) {
        http_refuse_as_draining(request);
        return;
    }
    metrics_write(&text, service->worker, service->server);
    http_reply(request, HTTP_OK, EXPOSITION_CONTENT_TYPE, buf_slice(&text));
}

static bool start_listening(struct service *service, struct error *err)
{
    const struct http_config *http = service->config->http;

    service->server = http_server_open(service->app.loop, &http->server, err);
    if (!service->server)
        return false;
    http_server_route(service->server,
                      (struct http_route){"GET", "/health/live", tell_live, service, .open = true});
    http_server_route(service->server,
                      (struct http_route){"GET", "/health/ready", tell_ready, service, .open = true});
    http_server_route(service->server,
                      (struct http_route){"GET", "/metrics", tell_metrics, service, .lasting = true});
    status_serve(service->worker, service->server);
    if (http->run)
        worker_add_queue(service->worker, http_queue_open(service->app.loop, service->server, http));
    log_info("listening on http://%s", http_server_address(service->server));
    return true;
}

static bool connect_all(struct service *service, struct error *err)
{
    if (service->config->http && !start_listening(service, err))
        return false;
    for (size_t i = 0; i < service->config->queue_count; i++) {
        struct queue *queue = queue_open(service->app.net, &service->config->queues[i], service->name, err);

        if (!queue)
            return false;
        worker_add_queue(service->worker, queue);
    }
    return worker_prepare(service->worker, err);
}

static int serve(const struct config *config, const char *config_path)
{
    static const struct worker_events events = {on_ready, on_stopped};
    AUTO_FREE char *name = worker_make_name();
    struct service service = {.config = config, .config_path = config_path, .name = name};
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
    log_set_format(config->log.format);
    log_set_level(config->log.level);
    return serve(config, config_path);
}

const struct command serve_command = {
    .name = "serve",
    .summary = "take calls from the queues and over HTTP, and run them",
    .usage = "Usage: toolq serve [-c FILE]\n"
             "Takes calls from the configured queues, runs each in a sandbox, and publishes its result.\n"
             "With `http`, or with no queue, it takes calls at POST /run too (default: 127.0.0.1:9000).\n"
             "HUP reloads the policy.\n"
             "TERM or INT drains: running calls get `drain_seconds`. A second signal stops at "
             "once.\n\n" CLI_COMMON_USAGE,
    .run = run,
};
