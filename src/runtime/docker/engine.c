#include "runtime/docker/engine.h"

#include "base/json.h"
#include "base/log.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

enum {
    FIRST_RETRY_MS = 100,
    LAST_RETRY_MS = 1000,
    MAX_CORES = 65536,
};

static void ping(void *context);

struct http_exchange *engine_send(struct engine *engine, struct http_request request,
                                  struct http_events events, void *context)
{
    AUTO_FREE char *path = mem_format("/v%s%s", engine->version, request.path);

    request.endpoint = &engine->host.endpoint;
    request.path = path;
    return http_send(engine->net, &request, events, context);
}

static struct stream *upgrade(struct engine *engine, const char *path, const char *body,
                              const struct stream_events *events, void *context)
{
    struct stream *stream = stream_open(engine->net, &engine->host.endpoint, events, context);

    buf_printf(stream_output(stream),
               "POST /v%s%s HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
               "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n%s",
               engine->version, path, strlen(body), body);
    return stream;
}

struct stream *engine_attach(struct engine *engine, const char *container, const struct stream_events *events,
                             void *context)
{
    /* Podman looks for detach keys even without a terminal, unless it is told that there are none. */
    AUTO_FREE char *path =
        mem_format("/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=", container);

    return upgrade(engine, path, "", events, context);
}

struct stream *engine_attach_exec(struct engine *engine, const char *path, const struct stream_events *events,
                                  void *context)
{
    return upgrade(engine, path, ENGINE_EXEC_START, events, context);
}

struct slice engine_json(const struct http_response *response)
{
    struct slice value;
    struct error ignored;

    return json_parse(buf_slice(&response->body), &value, &ignored) ? value : (struct slice){0};
}

bool engine_refusal(const struct http_response *response, enum error_kind kind, struct error *err)
{
    AUTO_FREE char *message = json_to_text(json_get(engine_json(response), "message"));

    if (message)
        return error_set(err, kind, "%s", message);
    return error_set(err, kind, "HTTP status %d: %.*s", response->status,
                     SLICE_BRIEF(buf_slice(&response->body)));
}

bool engine_succeeded(const struct http_response *response, const struct error *failure, enum error_kind kind,
                      struct error *err)
{
    if (response)
        return http_is_success(response->status) || engine_refusal(response, kind, err);
    *err = *failure;
    return false;
}

static char *way_out(const struct engine *engine, const struct error *cause)
{
    const char *socket_path = engine->host.endpoint.unix_path;
    struct stat socket;

    if (socket_path && access(socket_path, W_OK) < 0 && errno == EACCES) {
        if (stat(socket_path, &socket) < 0)
            return mem_strdup("let this user into the socket's directory");
        return mem_format(
            "add this user to group %u, which owns the socket (for a container, with `group_add`)",
            (unsigned)socket.st_gid);
    }
    if (engine->host.endpoint.tls)
        return mem_strdup("check that it runs, and that ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH or "
                          "the context are for it");
    if (strstr(cause->message, "HTTPS server"))
        return mem_strdup("set DOCKER_TLS_VERIFY=1, and DOCKER_CERT_PATH to its certificates");
    return mem_strdup("start it, or name another with DOCKER_HOST or `docker_host`");
}

void engine_lost(struct engine *engine, const struct error *cause)
{
    struct runtime *runtime = engine->runtime;
    AUTO_FREE char *advice = way_out(engine, cause);

    http_cancel(engine->probe);
    engine->probe = NULL;
    error_set(&runtime->outage, ERROR_UNAVAILABLE, "the Docker engine is unavailable: %s; %s", cause->message,
              advice);
    timer_back_off(engine->retry, &engine->retry_ms, LAST_RETRY_MS);
    if (runtime->state == RUNTIME_DOWN)
        return;
    log_warning("%s", runtime->outage.message);
    runtime->state = RUNTIME_DOWN;
    while (engine->checks)
        engine_cancel_check(engine, engine->checks);
    engine->changed(engine);
}

/* Ends a probe. Returns false, and takes the engine down, unless it succeeded. */
static bool probe_succeeded(struct engine *engine, const struct http_response *response,
                            const struct error *err)
{
    struct error cause;

    engine->probe = NULL;
    if (engine_succeeded(response, err, ERROR_UNAVAILABLE, &cause))
        return true;
    engine_lost(engine, &cause);
    return false;
}

static bool lists_selinux(struct slice info)
{
    for (struct json_entry option = json_entries(json_get(info, "SecurityOptions")); json_next(&option);)
        if (json_string_is(option.value, "name=selinux"))
            return true;
    return false;
}

static void on_info(void *context, const struct http_response *response, const struct error *err)
{
    struct engine *engine = context;

    if (!probe_succeeded(engine, response, err))
        return;

    struct slice info = engine_json(response);
    struct slice count = json_get(info, "NCPU");
    double cores = json_type(count) == JSON_NUMBER ? json_number(count) : 1;

    engine->has_selinux = lists_selinux(info);
    engine->runtime->cores = cores >= 1 && cores <= MAX_CORES ? (unsigned)cores : 1;
    engine->runtime->state = RUNTIME_UP;
    engine->retry_ms = FIRST_RETRY_MS;
    log_info("connected to the Docker engine at %s (API %s, %u cores)", engine->host.url, engine->version,
             engine->runtime->cores);
    engine->changed(engine);
}

/* No one version suits every engine, and a restart may be an upgrade. */
static bool take_version(struct engine *engine, const struct http_response *response)
{
    const char *version = http_header(response, "Api-Version") ?: "";
    size_t length = strlen(version);

    if (length == 0 || length >= sizeof(engine->version) || strspn(version, "0123456789.") != length)
        return false;
    memcpy(engine->version, version, length + 1);
    engine->is_podman = http_header(response, "Libpod-Api-Version");
    return true;
}

static void pass_checks(struct engine *engine, uint64_t answered)
{
    while (engine->checks && engine->checks->ping <= answered) {
        struct engine_check *check = engine->checks;

        engine_cancel_check(engine, check);
        check->passed(check);
    }
    if (engine->checks && !engine->probe)
        ping(engine);
}

static void on_ping(void *context, const struct http_response *response, const struct error *err)
{
    struct engine *engine = context;
    struct error stranger;

    if (!probe_succeeded(engine, response, err))
        return;
    if (!take_version(engine, response)) {
        error_set(&stranger, ERROR_UNAVAILABLE, "what answers at %s names no API version", engine->host.url);
        engine_lost(engine, &stranger);
    } else if (engine_is_up(engine)) {
        pass_checks(engine, engine->pings);
    } else {
        struct http_request request = {.method = "GET", .path = "/info", .timeout_ms = ENGINE_SLOW_MS};

        engine->probe = engine_send(engine, request, (struct http_events){.done = on_info}, engine);
    }
}

/* An engine that is stopping closes its listener first, and answers on old connections to the end. */
static void ping(void *context)
{
    struct engine *engine = context;
    const struct http_request request = {
        .endpoint = &engine->host.endpoint,
        .method = "GET",
        .path = "/_ping",
        .timeout_ms = ENGINE_QUICK_MS,
        .own_connection = true,
    };

    engine->pings++;
    engine->probe = http_send(engine->net, &request, (struct http_events){.done = on_ping}, engine);
}

void engine_check(struct engine *engine, struct engine_check *check)
{
    check->ping = engine->pings + 1;
    DL_APPEND(engine->checks, check);
    if (!engine->probe)
        ping(engine);
}

void engine_cancel_check(struct engine *engine, struct engine_check *check)
{
    if (!check->prev)
        return;
    DL_DELETE(engine->checks, check);
    check->prev = check->next = NULL;
}

bool engine_open(struct engine *engine, const char *url, struct error *err)
{
    if (!host_parse(&engine->host, url, err)) {
        host_free(&engine->host);
        return false;
    }
    engine->retry = timer_new(net_loop(engine->net), ping, engine);
    engine->retry_ms = FIRST_RETRY_MS;
    ping(engine);
    return true;
}

void engine_close(struct engine *engine)
{
    http_cancel(engine->probe);
    timer_free(engine->retry);
    host_free(&engine->host);
}
