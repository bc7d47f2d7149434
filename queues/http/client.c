/* Calls to a worker's POST /run, each on a connection of its own that later calls use again. A call is sent
 * again only when it is known not to have run. */
#include "queues/http/open.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "net/sse.h"
#include "wire/result.h"

#include <curl/curl.h>
#include <utlist.h>

enum {
    MAX_IN_FLIGHT = 1024,
    MAX_RESULT_BYTES = 513 << 20, /* over any `max_result_bytes` */
    RECONNECT_MS = 250,
    PROBE_MS = 5000,
    MAX_RETRY_AFTER_SECONDS = 60,

    /* How long workers that have answered before may be away or unable, as in a restart. */
    PATIENCE_US = 30 * US_PER_SECOND,
};

struct call {
    struct http_client *http;
    struct http_exchange *exchange; /* NULL while unsent */
    struct slice job_id;
    struct slice envelope;
    bool is_streamed;
    struct sse_reader stream; /* which stops at the result */
    struct call *prev, *next;
    char text[]; /* the job id, then the envelope */
};

struct http_client {
    struct client client;
    struct net *net;
    const struct queue_config *config;
    char *authorization; /* the header, or NULL */
    struct call *unsent;
    struct call *in_flight;
    size_t in_flight_count;
    struct deferred turn;
    struct timer *pause; /* while it is set, a call goes out only in the place of one that was answered */
    size_t freed_places;
    int64_t trouble_since_us; /* 0 while all is well */
    struct http_exchange *probe;
    struct error failure; /* told once the calls in flight have ended, so that none is left in doubt */
    bool reached;
    bool announced;
    bool failed;
    bool closing;
};

static void schedule(struct http_client *http)
{
    loop_defer(net_loop(http->net), &http->turn);
}

static void free_call(struct call *call)
{
    sse_free(&call->stream);
    free(call);
}

static void answer(struct call *call, struct slice result)
{
    struct http_client *http = call->http;

    http->freed_places++;
    http->client.events->reply(http->client.context, call->job_id, result);
    free_call(call);
}

static void answer_with_failure(struct call *call, const struct error *failure)
{
    struct client *client = &call->http->client;
    AUTO_BUF struct buf result = {0};

    if (failure->kind == ERROR_WORKER_LOST && client->events->lost) {
        client->events->lost(client->context, call->job_id, failure);
        free_call(call);
        return;
    }
    result_write(&result, &(struct result){.failure = failure, .facts.job_id = call->job_id});
    answer(call, buf_slice(&result));
}

static void fail(struct call *call, const struct error *err)
{
    struct http_client *http = call->http;

    DL_PREPEND(http->unsent, call); /* it has not run, and can be recalled */
    http->failure = *err;
}

static void send_later(struct call *call, uint64_t delay_ms)
{
    struct http_client *http = call->http;

    DL_PREPEND(http->unsent, call);
    http->freed_places = 0;
    if (!timer_is_set(http->pause))
        timer_start(http->pause, delay_ms);
}

static void note_trouble(struct http_client *http, const struct error *trouble)
{
    if (!http->trouble_since_us && http->config->probes)
        log_warning("waiting for another pool: %s", trouble->message);
    if (!http->trouble_since_us)
        http->trouble_since_us = clock_now_us();
}

static void ride_out(struct call *call, uint64_t delay_ms, const struct error *trouble)
{
    struct http_client *http = call->http;

    note_trouble(http, trouble);
    if (http->reached && clock_now_us() - http->trouble_since_us < PATIENCE_US)
        send_later(call, delay_ms);
    else
        fail(call, trouble);
}

static uint64_t retry_after_ms(const struct http_response *response)
{
    long seconds = strtol(http_header(response, "Retry-After") ?: "", NULL, 10);

    return (uint64_t)MIN(MAX(seconds, 1), MAX_RETRY_AFTER_SECONDS) * 1000;
}

/* The ToolResult in a response, or the empty slice. A proxy on the way may answer with anything. */
static struct slice result_in(const struct http_response *response, struct error *scratch)
{
    struct slice value;
    bool is_result = json_parse(buf_slice(&response->body), &value, scratch) &&
                     json_type(json_get(value, "status")) == JSON_STRING;

    return is_result ? value : (struct slice){0};
}

static void on_refusal(struct call *call, const struct http_response *response, struct slice result)
{
    AUTO_FREE char *reason = json_to_text(json_get(result, "error"));
    int status = response->status;
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "%s answered %d: %s", call->http->config->name, status,
              reason ?: "that is no ToolResult; check the URL, and any proxy in between");
    if (status == HTTP_TOO_MANY) {
        send_later(call, retry_after_ms(response));
    } else if (status == HTTP_UNAVAILABLE && http_header(response, "Retry-After")) {
        ride_out(call, retry_after_ms(response), &err);
    } else if (status == HTTP_UNAVAILABLE) {
        /* A proxy's, and some say this of a worker that died during the call. */
        note_trouble(call->http, &err);
        err.kind = ERROR_WORKER_LOST;
        answer_with_failure(call, &err);
    } else if (status == HTTP_TOO_LARGE || status == HTTP_TOO_SLOW || status >= 500) {
        err.kind = status == HTTP_TOO_LARGE ? ERROR_TOO_LARGE : ERROR_WORKER_LOST;
        answer_with_failure(call, &err);
    } else {
        err.kind = ERROR_SYSTEM;
        fail(call, &err);
    }
}

static bool has_streamed_result(const struct call *call)
{
    return call->stream.is_whole && slice_equal(buf_slice(&call->stream.name), SLICE(EVENT_RESULT));
}

static void on_stream(void *context, struct slice bytes)
{
    struct call *call = context;
    struct sse_reader *stream = &call->stream;

    call->is_streamed = true;
    if (stream->input.size + stream->data.size <= MAX_RESULT_BYTES)
        buf_append(&stream->input, bytes);
    while (!has_streamed_result(call) && sse_next(stream))
        if (slice_equal(buf_slice(&stream->name), SLICE(EVENT_OUTPUT)) && !call->http->closing)
            client_tell_output(&call->http->client, call->job_id, buf_slice(&stream->data));
}

static void on_stream_end(struct call *call)
{
    struct error err;

    if (has_streamed_result(call)) {
        answer(call, buf_slice(&call->stream.data));
        return;
    }
    error_set(&err, ERROR_WORKER_LOST, "%s ended the call's events with no result", call->http->config->name);
    answer_with_failure(call, &err);
}

static void on_response(struct call *call, const struct http_response *response)
{
    struct error scratch;
    struct slice result = result_in(response, &scratch);

    call->http->reached = true;
    if (response->status != HTTP_UNAVAILABLE)
        call->http->trouble_since_us = 0;
    if (call->is_streamed)
        on_stream_end(call);
    else if (http_is_success(response->status) && result.size > 0)
        answer(call, result);
    else
        on_refusal(call, response, result);
}

static void on_done(void *context, const struct http_response *response, const struct error *err)
{
    struct call *call = context;
    struct http_client *http = call->http;

    DL_DELETE(http->in_flight, call);
    http->in_flight_count--;
    call->exchange = NULL;
    schedule(http);
    if (http->closing)
        free_call(call);
    else if (response)
        on_response(call, response);
    else if (err->kind == ERROR_UNAVAILABLE)
        ride_out(call, RECONNECT_MS, err);
    else
        answer_with_failure(call, err);
}

static void post(struct http_client *http, struct call *call)
{
    const char *const headers[] = {"Content-Type: " HTTP_JSON, http->authorization, NULL};
    char *job_id =
        call->job_id.size ? curl_easy_escape(NULL, call->job_id.data, (int)call->job_id.size) : NULL;
    AUTO_FREE char *path = mem_format("%s?job_id=%s", http->config->run_path, job_id ?: "");
    const struct http_request request = {
        .endpoint = &http->config->http,
        .method = "POST",
        .path = path,
        .headers = headers,
        .body = call->envelope,
        .max_body_bytes = MAX_RESULT_BYTES,
        .streamed_type = SSE_TYPE,
        .at_most_once = true,
    };

    curl_free(job_id);
    DL_DELETE(http->unsent, call);
    DL_APPEND(http->in_flight, call);
    http->in_flight_count++;
    call->exchange = http_send(http->net, &request, (struct http_events){on_stream, on_done}, call);
}

static void on_probed(void *context, const struct http_response *response, const struct error *err)
{
    struct http_client *http = context;

    http->probe = NULL;
    schedule(http);

    /* At first any answer will do, or pools that forward to each other would each wait to be second. */
    if (response && (response->status != HTTP_UNAVAILABLE || !http->reached)) {
        http->reached = true;
        http->trouble_since_us = 0;
    } else if (http->reached && (http->in_flight || clock_now_us() - http->trouble_since_us < PATIENCE_US)) {
        timer_start(http->pause, RECONNECT_MS);
    } else if (response) {
        error_set(&http->failure, ERROR_UNAVAILABLE, "%s cannot run calls now", http->config->name);
    } else {
        http->failure = *err;
    }
}

static bool is_up(const struct client *client)
{
    const struct http_client *http = CONTAINER_OF(client, struct http_client, client);

    return !http->failure.kind && (!http->config->probes || (http->reached && !http->trouble_since_us));
}

static void probe(struct http_client *http)
{
    AUTO_FREE char *path = queue_config_path(http->config, "/health/ready?ignore=broker");
    const struct http_request request = {
        .endpoint = &http->config->http, .method = "GET", .path = path, .timeout_ms = PROBE_MS};

    http->probe = http_send(http->net, &request, (struct http_events){.done = on_probed}, http);
}

static void free_calls(struct call *calls)
{
    struct call *call;
    struct call *next;

    DL_FOREACH_SAFE(calls, call, next) {
        http_cancel(call->exchange);
        free_call(call);
    }
}

static void finish_closing(struct http_client *http)
{
    http_cancel(http->probe);
    free_calls(http->unsent);
    free_calls(http->in_flight);
    net_keep_connections(http->net, -MAX_IN_FLIGHT);
    loop_cancel(net_loop(http->net), &http->turn);
    timer_free(http->pause);
    http->client.events->closed(http->client.context);
    free(http->authorization);
    free(http);
}

static void take_turn(void *context)
{
    struct http_client *http = context;

    if (http->failure.kind && !http->in_flight && !http->failed && !http->closing) {
        http->failed = true;
        http->client.events->failed(http->client.context, &http->failure);
    }
    if (!http->announced && !http->closing && is_up(&http->client)) {
        http->announced = true;
        http->client.events->ready(http->client.context);
    }
    if (http->closing) {
        finish_closing(http);
        return;
    }
    if (!is_up(&http->client)) {
        if (!http->failure.kind && !http->probe && !timer_is_set(http->pause))
            probe(http);
        return;
    }

    size_t places = timer_is_set(http->pause) ? http->freed_places : MAX_IN_FLIGHT;

    http->freed_places = 0;
    for (; places > 0 && http->unsent && http->in_flight_count < MAX_IN_FLIGHT; places--)
        post(http, http->unsent);
}

static void send_call(struct client *client, struct slice job_id, struct slice envelope)
{
    struct http_client *http = CONTAINER_OF(client, struct http_client, client);
    struct call *call = mem_alloc(sizeof(*call) + job_id.size + envelope.size);
    char *room = call->text;

    call->http = http;
    call->job_id = slice_copy(&room, job_id);
    call->envelope = slice_copy(&room, envelope);
    DL_APPEND(http->unsent, call);
    schedule(http);
}

static struct call *find(struct call *calls, struct slice job_id)
{
    while (calls && !slice_equal(calls->job_id, job_id))
        calls = calls->next;
    return calls;
}

static bool recall(struct client *client, struct slice job_id)
{
    struct http_client *http = CONTAINER_OF(client, struct http_client, client);
    struct call *call = find(http->unsent, job_id);

    if (!call)
        return false;
    DL_DELETE(http->unsent, call);
    free_call(call);
    return true;
}

static void abandon(struct client *client, struct slice job_id)
{
    struct http_client *http = CONTAINER_OF(client, struct http_client, client);
    struct call *call = find(http->in_flight, job_id);

    if (!call)
        return;
    DL_DELETE(http->in_flight, call);
    http->in_flight_count--;
    http_cancel(call->exchange);
    free_call(call);
    schedule(http);
}

static void close_client(struct client *client)
{
    struct http_client *http = CONTAINER_OF(client, struct http_client, client);

    http->closing = true;
    schedule(http);
}

struct client *http_client_open(struct net *net, const struct queue_config *config, UNUSED struct error *err)
{
    static const struct client_ops ops = {
        .send = send_call, .close = close_client, .is_up = is_up, .recall = recall, .abandon = abandon};
    struct http_client *http = mem_alloc(sizeof(*http));

    http->client.ops = &ops;
    http->net = net;
    http->config = config;
    http->authorization = config->token ? mem_format("Authorization: Bearer %s", config->token) : NULL;
    http->turn = (struct deferred){.run = take_turn, .context = http};
    http->pause = timer_new(net_loop(net), take_turn, http);
    net_keep_connections(net, MAX_IN_FLIGHT);
    schedule(http);
    return &http->client;
}
