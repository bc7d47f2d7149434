/* libcurl forbids most calls from inside its callbacks, so those only collect, and the owner hears from
 * deferred work. */
#include "net/http.h"

#include "net/transfer.h"

#include <ctype.h>
#include <strings.h>

enum {
    MAX_BODY_BYTES = 16 * 1024 * 1024,
    MAX_HEADERS = 256,
};

struct http_exchange {
    struct loop *loop;
    struct http_events events;
    void *context;
    struct transfer transfer;
    struct curl_slist *headers;
    struct http_response response;
    struct deferred hand_over;
    struct deferred complete;
    struct timer *silence;
    uint64_t silence_ms;
    size_t max_body_bytes;
    const char *streamed_type;
    bool announces_body;
    bool committed; /* an `at_most_once` request has been sent */
    struct error err;
};

static bool is_streamed(const struct http_exchange *exchange)
{
    return exchange->events.data && http_is_success(exchange->response.status) &&
           slice_starts_with(slice_of(http_header(&exchange->response, "Content-Type") ?: ""),
                             slice_of(exchange->streamed_type ?: ""));
}

static size_t on_header(char *line, size_t unit UNUSED, size_t size, void *context)
{
    struct http_exchange *exchange = context;
    size_t length = size;
    long status = 0;

    curl_easy_getinfo(exchange->transfer.curl, CURLINFO_RESPONSE_CODE, &status);
    exchange->response.status = (int)status;
    while (length > 0 && isspace((unsigned char)line[length - 1]))
        length--;
    if (exchange->response.headers.count < MAX_HEADERS)
        strlist_adopt(&exchange->response.headers, mem_format("%.*s", (int)length, line));
    if (length == 0 && exchange->announces_body && is_streamed(exchange))
        loop_defer(exchange->loop, &exchange->hand_over);
    return size;
}

static void hand_over(void *context)
{
    struct http_exchange *exchange = context;
    AUTO_BUF struct buf piece = exchange->response.body;

    exchange->response.body = (struct buf){0};
    exchange->events.data(exchange->context, buf_slice(&piece));
}

static void expect_more(struct http_exchange *exchange)
{
    if (exchange->silence)
        timer_start(exchange->silence, exchange->silence_ms);
}

static size_t on_body(char *bytes, size_t unit UNUSED, size_t size, void *context)
{
    struct http_exchange *exchange = context;

    if (exchange->response.body.size + size > exchange->max_body_bytes) {
        error_set(&exchange->err, ERROR_SYSTEM, "the response from %s is larger than %zu bytes",
                  exchange->transfer.peer, exchange->max_body_bytes);
        return 0;
    }
    buf_append(&exchange->response.body, (struct slice){bytes, size});
    if (is_streamed(exchange))
        loop_defer(exchange->loop, &exchange->hand_over);
    expect_more(exchange);
    return size;
}

static int before_sending(void *context, UNUSED char *peer_ip, UNUSED char *own_ip, UNUSED int peer_port,
                          UNUSED int own_port)
{
    struct http_exchange *exchange = context;

    if (exchange->committed)
        return CURL_PREREQFUNC_ABORT;
    exchange->committed = true;
    return CURL_PREREQFUNC_OK;
}

static void complete(void *context)
{
    struct http_exchange *exchange = context;

    if (exchange->err.kind == ERROR_NONE)
        exchange->events.done(exchange->context, &exchange->response, NULL);
    else
        exchange->events.done(exchange->context, NULL, &exchange->err);
    http_cancel(exchange);
}

/* Deferred work runs in order, so the last piece of the body is handed over first. */
static void on_done(struct transfer *transfer, const struct error *err)
{
    struct http_exchange *exchange = CONTAINER_OF(transfer, struct http_exchange, transfer);

    if (err && exchange->err.kind == ERROR_NONE && exchange->committed)
        error_set(&exchange->err, ERROR_WORKER_LOST, "%s took the request, and gave no answer",
                  transfer->peer);
    else if (err && exchange->err.kind == ERROR_NONE)
        exchange->err = *err;
    if (exchange->silence)
        timer_stop(exchange->silence);
    transfer_end(transfer);
    loop_defer(exchange->loop, &exchange->complete);
}

static void on_silence(void *context)
{
    struct http_exchange *exchange = context;

    error_set(&exchange->err, ERROR_UNAVAILABLE, "%s sent nothing for %g s", exchange->transfer.peer,
              (double)exchange->silence_ms / 1000);
    on_done(&exchange->transfer, NULL);
}

static struct curl_slist *list_headers(const char *const *headers)
{
    /* Without this, libcurl spends a round trip on asking whether it may send a large body. */
    struct curl_slist *list = curl_slist_append(NULL, "Expect:");

    for (; headers && *headers; headers++)
        list = curl_slist_append(list, *headers);
    return list;
}

static void set_message(struct http_exchange *exchange, const struct http_request *request)
{
    CURL *curl = exchange->transfer.curl;

    exchange->headers = list_headers(request->headers);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, exchange->headers);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "toolq/" PACKAGE_VERSION);
    if (request->body.size > 0) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body.size);
        curl_easy_setopt(curl, CURLOPT_COPYPOSTFIELDS, request->body.data);
    }
}

struct http_exchange *http_send(struct net *net, const struct http_request *request,
                                struct http_events events, void *context)
{
    struct http_exchange *exchange = mem_alloc(sizeof(*exchange));

    exchange->loop = net_loop(net);
    exchange->events = events;
    exchange->context = context;
    exchange->hand_over = (struct deferred){.run = hand_over, .context = exchange};
    exchange->complete = (struct deferred){.run = complete, .context = exchange};
    exchange->max_body_bytes = request->max_body_bytes ?: MAX_BODY_BYTES;
    exchange->streamed_type = request->streamed_type;
    exchange->announces_body = request->announces_body;
    exchange->silence_ms = request->silence_ms;
    exchange->silence = request->silence_ms ? timer_new(exchange->loop, on_silence, exchange) : NULL;
    expect_more(exchange);
    transfer_begin(&exchange->transfer, net, request->endpoint, request->path, on_done);
    set_message(exchange, request);

    CURL *curl = exchange->transfer.curl;

    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)request->timeout_ms);
    curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, (long)request->own_connection);
    curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, (long)request->own_connection);
    curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, request->at_most_once ? before_sending : NULL);
    curl_easy_setopt(curl, CURLOPT_PREREQDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, exchange);
    return exchange;
}

void http_cancel(struct http_exchange *exchange)
{
    if (!exchange)
        return;
    transfer_end(&exchange->transfer);
    loop_cancel(exchange->loop, &exchange->hand_over);
    loop_cancel(exchange->loop, &exchange->complete);
    timer_free(exchange->silence);
    curl_slist_free_all(exchange->headers);
    strlist_free(&exchange->response.headers);
    buf_free(&exchange->response.body);
    free(exchange);
}

const char *http_header(const struct http_response *response, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = 0; i < response->headers.count; i++) {
        const char *line = response->headers.items[i];

        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return NULL;
}

char *http_escape(const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0);
    char *copy = mem_strdup(escaped ? escaped : "");

    curl_free(escaped);
    return copy;
}
