#include "cli/mcp/server.h"

#include "base/json.h"
#include "cli/app.h"
#include "cli/mcp/catalog.h"
#include "cli/mcp/content.h"
#include "cli/mcp/rpc.h"
#include "wire/result.h"

#include <utlist.h>

#define SERVER_INFO "{\"name\":\"toolq\",\"version\":\"" PACKAGE_VERSION "\"}"

enum {
    UNSUPPORTED_VERSION = -32022,
    FLUSH_PATIENCE_MS = 1000,
};

struct version {
    const char *name;
    bool has_structured_content;
    bool is_stateless; /* each request names it, and there is no `initialize` */
};

/* Newest first. */
static const struct version versions[] = {
    {"2026-07-28", .has_structured_content = true, .is_stateless = true},
    {"2025-11-25", .has_structured_content = true},
    {"2025-06-18", .has_structured_content = true},
    {.name = "2025-03-26"},
    {.name = "2024-11-05"},
};

struct server {
    struct server_plan plan;
    struct app app;
    struct wire *wire;
    struct caller *caller;
    const struct version *agreed; /* by `initialize`; NULL before */
    struct exchange *calls;
    struct timer *deadline;
    bool is_stopping;
    struct error failure;
};

/* A request, and what is needed to answer it. */
struct exchange {
    struct server *server;
    struct rpc_request *request;
    const struct version *version;

    /* For a tool's call */
    struct caller_call *call;
    struct exchange *prev, *next;
};

static const struct version *find_version(struct slice name, bool is_stateless)
{
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
        if (versions[i].is_stateless == is_stateless && json_string_is(name, versions[i].name))
            return &versions[i];
    return NULL;
}

static void put_versions(struct buf *out, const char *key)
{
    json_put_raw(out, key, SLICE("["));
    for (size_t i = 0; i < ARRAY_SIZE(versions); i++) {
        json_comma(out);
        json_quote(out, slice_of(versions[i].name));
    }
    buf_append_byte(out, ']');
}

/* `result` is an object that is still open. */
static void answer(const struct exchange *exchange, struct buf *result)
{
    if (exchange->version && exchange->version->is_stateless) {
        json_put_text(result, "resultType", "complete");
        json_put_raw(result, "_meta", SLICE("{\"io.modelcontextprotocol/serverInfo\":" SERVER_INFO "}"));
    }
    buf_append_byte(result, '}');
    rpc_answer(exchange->request, buf_slice(result));
}

static void refuse(const struct exchange *exchange, int code, const struct error *err)
{
    rpc_refuse(exchange->request, code, err->message, SLICE(""));
}

static void put_introduction(struct buf *out)
{
    json_put_raw(out, "capabilities", SLICE("{\"tools\":{}}"));
    json_put_text(out, "instructions",
                  "These tools work in one sandbox, not on the user's machine. Files in its workspace last "
                  "from call to call, and relative paths start there. It may have no network.");
}

/* What is offered depends on the configuration, which the next start may find changed. */
static void put_caching(struct buf *out)
{
    json_put_text(out, "cacheScope", "private");
    json_put_number(out, "ttlMs", 0);
}

static void initialize(const struct exchange *exchange, struct slice params, struct buf *result)
{
    const struct version *version = find_version(json_get(params, "protocolVersion"), false);

    if (!version)
        for (version = versions; version->is_stateless;)
            version++;
    exchange->server->agreed = version;
    json_put_text(result, "protocolVersion", version->name);
    json_put_raw(result, "serverInfo", SLICE(SERVER_INFO));
    put_introduction(result);
    answer(exchange, result);
}

static void discover(const struct exchange *exchange, UNUSED struct slice params, struct buf *result)
{
    put_versions(result, "supportedVersions");
    put_introduction(result);
    put_caching(result);
    answer(exchange, result);
}

static void ping(const struct exchange *exchange, UNUSED struct slice params, struct buf *result)
{
    answer(exchange, result);
}

static void list_tools(const struct exchange *exchange, UNUSED struct slice params, struct buf *result)
{
    json_key(result, "tools");
    catalog_write(result, exchange->server->plan.config->policy);
    if (exchange->version->is_stateless)
        put_caching(result);
    answer(exchange, result);
}

static void forget_call(struct exchange *exchange)
{
    DL_DELETE(exchange->server->calls, exchange);
    free(exchange);
}

static void on_tool_result(void *context, struct slice tool_result)
{
    struct exchange *exchange = context;
    AUTO_BUF struct buf result = {0};

    buf_append_byte(&result, '{');
    content_put(&result, tool_result, exchange->server->plan.max_text_bytes,
                exchange->version->has_structured_content);
    answer(exchange, &result);
    forget_call(exchange);
}

/* A model can set only arguments, so `timeout_seconds` is one here, and moves to the envelope. */
static void start_call(struct exchange *exchange, enum builtin tool, struct slice given)
{
    AUTO_BUF struct buf arguments = {0};
    AUTO_BUF struct buf refusal = {0};
    struct slice timeout = {0};
    struct error err;

    buf_append_byte(&arguments, '{');
    for (struct json_entry entry = json_entries(given); json_next(&entry);) {
        if (json_string_is(entry.key, "timeout_seconds"))
            timeout = entry.value;
        else
            json_put_member(&arguments, &entry);
    }
    buf_append_byte(&arguments, '}');
    DL_APPEND(exchange->server->calls, exchange);
    exchange->call = caller_call(exchange->server->caller, builtin_traits(tool)->name, buf_slice(&arguments),
                                 timeout, on_tool_result, exchange, &err);
    if (exchange->call)
        return;
    result_write(&refusal, &(struct result){.failure = &err});
    on_tool_result(exchange, buf_slice(&refusal));
}

static void call_tool(const struct exchange *exchange, struct slice params, UNUSED struct buf *result)
{
    struct slice name = {0}, arguments = {0};
    const struct json_field fields[] = {{"name", JSON_STRING, &name}, {"arguments", JSON_OBJECT, &arguments}};
    enum builtin tool;
    struct error err;

    if (!json_pick(params, fields, ARRAY_SIZE(fields), JSON_ALLOW_OTHERS, &err) ||
        !catalog_find(exchange->server->plan.config->policy, name, &tool, &err)) {
        refuse(exchange, RPC_INVALID_PARAMS, &err);
        return;
    }

    struct exchange *lasting = mem_alloc(sizeof(*lasting));

    *lasting = *exchange;
    start_call(lasting, tool, arguments);
}

static void cancel_call(struct exchange *exchange)
{
    caller_cancel(exchange->server->caller, exchange->call);
    rpc_drop(exchange->request);
    forget_call(exchange);
}

static void on_notification(struct server *server, struct slice method, struct slice params)
{
    struct slice id = json_get(params, "requestId");
    struct exchange *exchange, *next;

    if (json_string_is(method, "notifications/cancelled"))
        DL_FOREACH_SAFE(server->calls, exchange, next)
            if (rpc_has_id(exchange->request, id))
                cancel_call(exchange);
}

static void refuse_version(struct rpc_request *request, struct slice requested)
{
    AUTO_BUF struct buf data = {0};

    buf_append_byte(&data, '{');
    put_versions(&data, "supported");
    json_put_raw(&data, "requested", requested);
    buf_append_byte(&data, '}');
    rpc_refuse(request, UNSUPPORTED_VERSION, "a request cannot name this protocol version", buf_slice(&data));
}

static void dispatch(const struct exchange *exchange, struct slice name, struct slice params)
{
    static const struct method {
        const char *name;
        void (*run)(const struct exchange *exchange, struct slice params, struct buf *result);
        bool needs_version;
    } methods[] = {
        {"tools/call", call_tool, true},
        {"tools/list", list_tools, true},
        {"server/discover", discover, true},
        {"initialize", initialize, false},
        {"ping", ping, false},
    };
    const struct method *method = methods;
    AUTO_BUF struct buf result = {0};
    struct error err;

    while (method < methods + ARRAY_SIZE(methods) && !json_string_is(name, method->name))
        method++;
    if (method == methods + ARRAY_SIZE(methods)) {
        error_set(&err, ERROR_INVALID, "there is no method %.*s", SLICE_BRIEF(name));
        refuse(exchange, RPC_METHOD_NOT_FOUND, &err);
    } else if (method->needs_version && !exchange->version) {
        error_set(&err, ERROR_INVALID, "send `initialize` first, or name the protocol version in `_meta`");
        refuse(exchange, RPC_INVALID_PARAMS, &err);
    } else {
        buf_append_byte(&result, '{');
        method->run(exchange, params, &result);
    }
}

static void on_message(void *context, struct rpc_request *request, struct slice method, struct slice params)
{
    struct server *server = context;
    struct slice named = json_get(json_get(params, "_meta"), "io.modelcontextprotocol/protocolVersion");
    bool is_named = json_type(named) == JSON_STRING;
    const struct exchange exchange = {
        .server = server,
        .request = request,
        .version = is_named ? find_version(named, true) : server->agreed,
    };

    if (!request)
        on_notification(server, method, params);
    else if (is_named && !exchange.version)
        refuse_version(request, named);
    else
        dispatch(&exchange, method, params);
}

static void on_line(void *context, const struct line *line)
{
    struct server *server = context;

    rpc_receive(server->wire, line, on_message, server);
}

static void leave(void *context)
{
    loop_stop(((struct server *)context)->app.loop);
}

static void on_caller_closed(void *context)
{
    struct server *server = context;

    timer_start(server->deadline, FLUSH_PATIENCE_MS);
    wire_flush(server->wire, leave);
}

static void stop(void *context)
{
    struct server *server = context;

    if (server->is_stopping)
        return;
    server->is_stopping = true;
    wire_stop_reading(server->wire);
    while (server->calls)
        cancel_call(server->calls);
    caller_close(server->caller, server->plan.keeps_session, on_caller_closed, server);
}

static void on_ended(void *context, const struct error *err)
{
    struct server *server = context;

    if (err)
        server->failure = *err;
    stop(server);
}

bool server_run(const struct server_plan *plan, struct error *err)
{
    static const struct wire_events events = {.line = on_line, .ended = on_ended};
    struct server server = {.plan = *plan};

    if (!catalog_check(plan->config->policy, err) || !app_open(&server.app, stop, &server, err))
        return false;
    server.caller = caller_open(server.app.net, plan->config, plan->name, &server.failure);
    if (server.caller) {
        server.wire = wire_new(server.app.loop, (size_t)plan->config->max_envelope_bytes, &events, &server);
        server.deadline = timer_new(server.app.loop, leave, &server);
        loop_run(server.app.loop);
        timer_free(server.deadline);
        wire_free(server.wire);
        caller_free(server.caller);
    }
    app_close(&server.app);
    *err = server.failure;
    return err->kind == ERROR_NONE;
}
