#include "runtime/k8s/api.h"

#include "base/clock.h"
#include "base/json.h"

enum {
    REQUEST_TIMEOUT_MS = 30000,
    WATCH_SECONDS = 300,
    SHORTEST_WATCH_US = US_PER_SECOND,
    MAX_EVENT_BYTES = 16 << 20,
};

char *api_path(const struct api *api, const char *resource, const char *rest)
{
    int group_size = (int)strcspn(resource, " ");

    return mem_format("%s%.*s/namespaces/%s/%s%s", api->config.prefix, group_size, resource, api->namespace,
                      resource + group_size + 1, rest);
}

struct slice api_field(struct slice object, const char *path)
{
    AUTO_FREE char *names = mem_strdup(path);

    for (char *rest = names; rest;)
        object = json_get(object, strsep(&rest, "."));
    return object;
}

static struct slice json_of(struct slice text)
{
    struct slice value;
    struct error ignored;

    return json_parse(text, &value, &ignored) ? value : (struct slice){0};
}

bool api_refusal(struct api *api, int status, struct slice body, struct error *err)
{
    AUTO_FREE char *message = json_to_text(json_get(json_of(body), "message"));
    bool may_pass = status == HTTP_UNAUTHORIZED || status == HTTP_TOO_MANY || status >= HTTP_SERVER_ERROR;
    enum error_kind kind = may_pass ? ERROR_UNAVAILABLE : ERROR_SANDBOX;

    if (status == HTTP_UNAUTHORIZED) {
        login_note_refusal(&api->login);
        return error_set(err, kind, "it does not accept the worker's credentials");
    }
    if (!message)
        return error_set(err, kind, "HTTP status %d: %.*s", status, SLICE_BRIEF(body));
    if (status == HTTP_FORBIDDEN && strstr(message, "exceeded quota"))
        kind = ERROR_NO_CAPACITY;
    return error_set(err, kind, "%s%s", message,
                     status == HTTP_FORBIDDEN && strstr(message, "\" cannot ")
                         ? "; bind the Role in toolq's manifests to that account"
                         : "");
}

/* Returns NULL for a success. */
static const struct error *judge(struct api *api, const struct http_response *response,
                                 const struct error *failure, struct error *err)
{
    if (failure)
        error_set(err, ERROR_UNAVAILABLE, "%s", failure->message);
    else if (!http_is_success(response->status))
        api_refusal(api, response->status, buf_slice(&response->body), err);
    else
        return NULL;
    return err;
}

static struct http_exchange *send_request(struct api *api, struct http_request request,
                                          struct http_events events, void *context)
{
    const char *headers[] = {strcmp(request.method, "PATCH") == 0
                                 ? "Content-Type: application/merge-patch+json"
                                 : "Content-Type: application/json",
                             "Accept: application/json", api->login.header, NULL};

    request.endpoint = &api->login.endpoint;
    request.headers = headers;
    return http_send(api->net, &request, events, context);
}

static void on_answer(void *context, const struct http_response *response, const struct error *failure)
{
    struct api_call *call = context;
    struct error room;
    const struct error *err = judge(call->api, response, failure, &room);

    call->exchange = NULL;
    call->done(call->context, response ? response->status : 0,
               err ? (struct slice){0} : json_of(buf_slice(&response->body)), err);
}

void api_send(struct api *api, struct api_call *call, struct api_request request, api_callback *done,
              void *context)
{
    AUTO_FREE char *name = http_escape(request.name ?: "");
    AUTO_FREE char *rest = mem_format("%s%s", request.name ? "/" : "", name);
    AUTO_FREE char *path = api_path(api, request.resource, rest);
    const struct http_request message = {
        .method = request.method, .path = path, .body = request.body, .timeout_ms = REQUEST_TIMEOUT_MS};

    api_cancel(call);
    *call = (struct api_call){.api = api, .done = done, .context = context};
    call->exchange = send_request(api, message, (struct http_events){.done = on_answer}, call);
}

void api_cancel(struct api_call *call)
{
    http_cancel(call->exchange);
    call->exchange = NULL;
}

void api_watch_close(struct api_watch *watch)
{
    http_cancel(watch->exchange);
    timer_free(watch->deadline);
    buf_free(&watch->unread);
    *watch = (struct api_watch){0};
}

static void end_watch(struct api_watch *watch, const struct error *err)
{
    const struct api_watch_events *events = watch->events;
    void *context = watch->context;

    api_watch_close(watch);
    events->ended(context, err);
}

static void on_watch_overdue(void *context)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "it gave no answer in %d s", REQUEST_TIMEOUT_MS / 1000);
    end_watch(context, &err);
}

/* Each event is a line. After an ERROR the server ends the watch. */
static void on_watch_data(void *context, struct slice bytes)
{
    struct api_watch *watch = context;

    if (!watch->is_open) {
        watch->is_open = true;
        timer_stop(watch->deadline);
        watch->events->opened(watch->context);
    }
    while (watch->is_open && bytes.size > 0) {
        const char *end = memchr(bytes.data, '\n', bytes.size);
        struct slice part = slice_take(&bytes, end ? (size_t)(end - bytes.data) + 1 : bytes.size);

        if (watch->unread.size < MAX_EVENT_BYTES)
            buf_append(&watch->unread, part);
        if (!end)
            return;

        AUTO_BUF struct buf line = watch->unread;
        struct slice event = json_of(buf_slice(&line));
        struct slice type = json_get(event, "type");

        watch->unread = (struct buf){0};
        if (type.size > 0 && !json_string_is(type, "ERROR"))
            watch->events->changed(watch->context, json_get(event, "object"),
                                   json_string_is(type, "DELETED"));
    }
}

/* One that ends at once has failed, or its owner would open the next without a pause. */
static void on_watch_done(void *context, const struct http_response *response, const struct error *failure)
{
    static const struct error cut_short = {ERROR_UNAVAILABLE, "it ended a watch at once"};
    struct api_watch *watch = context;
    bool was_brief = clock_now_us() - watch->asked_at_us < SHORTEST_WATCH_US;
    struct error room;

    watch->exchange = NULL;
    end_watch(watch, judge(watch->api, response, failure, &room) ?: was_brief ? &cut_short : NULL);
}

void api_watch_open(struct api *api, struct api_watch *watch, const char *resource, const char *selector,
                    const struct api_watch_events *events, void *context)
{
    AUTO_FREE char *escaped = http_escape(selector);
    AUTO_FREE char *query = mem_format("?watch=1&timeoutSeconds=%d&labelSelector=%s", WATCH_SECONDS, escaped);
    AUTO_FREE char *path = api_path(api, resource, query);
    const struct http_request request = {
        .method = "GET",
        .path = path,
        .timeout_ms = WATCH_SECONDS * 1000 + REQUEST_TIMEOUT_MS,
        .announces_body = true,
        .own_connection = true,
    };

    api_watch_close(watch);
    *watch =
        (struct api_watch){.api = api, .events = events, .context = context, .asked_at_us = clock_now_us()};
    watch->deadline = timer_new(net_loop(api->net), on_watch_overdue, watch);
    timer_start(watch->deadline, REQUEST_TIMEOUT_MS);
    watch->exchange = send_request(api, request, (struct http_events){on_watch_data, on_watch_done}, watch);
}
