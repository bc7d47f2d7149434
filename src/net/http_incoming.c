/* One request, from its first line to its response. */
#include "net/http_server_private.h"

#include "wire/result.h"

#include <inttypes.h>

static bool is_worth_retrying(int status)
{
    return status == HTTP_TOO_MANY || status == HTTP_UNAVAILABLE;
}

/* What a GET gives may be shown by the status page alone, which may load nothing from elsewhere. */
static void add_browser_headers(struct MHD_Response *response)
{
    MHD_add_response_header(
        response, "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'");
    MHD_add_response_header(response, "Cross-Origin-Resource-Policy", "same-origin");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    MHD_add_response_header(response, "Cache-Control", "no-store");
}

static void add_headers(const struct http_incoming *request, const char *content_type)
{
    struct MHD_Response *response = request->response;

    MHD_add_response_header(response, "Content-Type", content_type);
    if (request->route && strcmp(request->route->method, "GET") == 0)
        add_browser_headers(response);
    if (is_worth_retrying(request->status))
        MHD_add_response_header(response, "Retry-After", HTTP_RETRY_AFTER_SECONDS);
    if (request->status == HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
    if (request->route && request->status == HTTP_WRONG_METHOD)
        MHD_add_response_header(response, "Allow", request->route->method);
    if (http_connection_of(request)->server->draining)
        MHD_add_response_header(response, "Connection", "close");
}

void http_incoming_respond(struct http_incoming *request, int status, const char *content_type,
                           struct MHD_Response *response)
{
    if (!response)
        abort(); /* out of memory */
    request->status = status;
    request->response = response;
    add_headers(request, content_type);
}

void http_incoming_finish(struct http_incoming *request, size_t unsent_bytes)
{
    struct http_connection *connection = http_connection_of(request);

    request->response_bytes = unsent_bytes;
    connection->server->response_bytes += unsent_bytes;
    http_connection_resume(connection);
    http_enter(connection, PHASE_SENDING);
}

void http_reply(struct http_incoming *request, int status, const char *content_type, struct slice body)
{
    http_incoming_respond(
        request, status, content_type,
        MHD_create_response_from_buffer(body.size, (void *)body.data, MHD_RESPMEM_MUST_COPY));
    http_incoming_finish(request, body.size);
}

void http_refuse(struct http_incoming *request, int status, const struct error *reason)
{
    AUTO_BUF struct buf text = {0};

    http_connection_of(request)->server->turned_away += is_worth_retrying(status);
    result_write(&text,
                 &(struct result){.failure = reason, .facts.job_id = http_parameter(request, "job_id")});
    http_reply(request, status, HTTP_JSON, buf_slice(&text));
}

static int fail_as_draining(struct error *err)
{
    error_set(err, ERROR_NO_CAPACITY, "the worker is stopping: send the call again, or to another worker");
    return HTTP_UNAVAILABLE;
}

void http_refuse_as_draining(struct http_incoming *request)
{
    struct error err;

    http_refuse(request, fail_as_draining(&err), &err);
}

void http_incoming_interrupt(struct http_connection *connection, int status, const struct error *reason)
{
    AUTO_BUF struct buf body = {0};
    AUTO_BUF struct buf message = {0};

    connection->server->turned_away += is_worth_retrying(status);
    result_write(&body, &(struct result){.failure = reason});
    buf_printf(&message,
               "HTTP/1.1 %d %s\r\nConnection: close\r\n%sContent-Type: " HTTP_JSON
               "\r\nContent-Length: %zu\r\n\r\n%s",
               status, MHD_get_reason_phrase_for((unsigned)status),
               is_worth_retrying(status) ? "Retry-After: " HTTP_RETRY_AFTER_SECONDS "\r\n" : "", body.size,
               buf_text(&body));
    send(connection->socket, message.data, message.size, MSG_NOSIGNAL);
    connection->unread = true;
    http_enter(connection, PHASE_SENDING);
}

struct slice http_parameter(const struct http_incoming *request, const char *name)
{
    struct slice value = {0};

    MHD_lookup_connection_value_n(http_connection_of(request)->mhd, MHD_GET_ARGUMENT_KIND, name, strlen(name),
                                  &value.data, &value.size);
    return value;
}

void http_hold(struct http_incoming *request, loop_callback *abandoned, void *context)
{
    request->abandoned = abandoned;
    request->context = context;
    http_connection_suspend(http_connection_of(request));
    http_enter(http_connection_of(request), PHASE_HELD);
}

void http_incoming_abandon(struct http_connection *connection)
{
    http_enter(connection, PHASE_SENDING); /* with no whole response, which closes the connection */
    http_connection_resume(connection);
    connection->request.abandoned(connection->request.context);
}

static int find_route(struct http_connection *connection, const char *method, const char *path,
                      struct error *err)
{
    const struct route_entry *entry = connection->server->routes;

    while (entry && strcmp(entry->route.path, path) != 0)
        entry = entry->next;
    if (!entry) {
        error_set(err, ERROR_BAD_ENVELOPE, "%s",
                  strcmp(path, "/run") == 0 ? "this worker takes calls only from its queues: see `http.run`"
                                            : "there is nothing at this path: calls go to POST /run");
        return HTTP_NOT_FOUND;
    }
    connection->request.route = &entry->route;
    if (strcmp(entry->route.method, strcmp(method, "HEAD") == 0 ? "GET" : method) != 0) {
        error_set(err, ERROR_BAD_ENVELOPE, "%s takes only %s", entry->route.path, entry->route.method);
        return HTTP_WRONG_METHOD;
    }
    return http_check_access(connection, &entry->route, err);
}

/* Makes room for a body of `size` bytes in all. A request that is alone always has room. */
static int claim_room(struct http_connection *connection, uint64_t size, struct error *err)
{
    struct http_server *server = connection->server;
    struct http_incoming *request = &connection->request;
    size_t others = server->body_bytes - request->body_bytes;

    if (size <= request->body_bytes)
        return HTTP_OK;
    if (strcmp(request->route->method, "GET") == 0) {
        error_set(err, ERROR_TOO_LARGE, "%s takes no body", request->route->path);
        return HTTP_TOO_LARGE;
    }
    if (size > (uint64_t)server->settings->max_body_bytes) {
        error_set(err, ERROR_TOO_LARGE, "the envelope is over the `max_envelope_bytes` of %" PRId64,
                  server->settings->max_body_bytes);
        return HTTP_TOO_LARGE;
    }
    if (others > 0 && others + size > (uint64_t)server->settings->max_buffer_bytes) {
        error_set(err, ERROR_NO_CAPACITY,
                  "other calls fill `http.max_buffer_bytes`: send this one again later");
        return HTTP_TOO_MANY;
    }
    request->body_bytes = size;
    server->body_bytes = others + size;
    return HTTP_OK;
}

static void read_head(struct http_connection *connection, const char *method, const char *path)
{
    const char *length = http_header_of(connection, "Content-Length");
    struct error err;
    int status = find_route(connection, method, path, &err);

    if (status == HTTP_OK && length)
        status = claim_room(connection, strtoull(length, NULL, 10), &err);
    connection->phase = PHASE_BODY; /* on the head's clock */
    if (status == HTTP_OK)
        return;
    connection->unread = true;
    http_refuse(&connection->request, status, &err);
}

static void read_body(struct http_connection *connection, struct slice piece)
{
    struct buf *body = &connection->request.body;
    struct error err;
    int status = claim_room(connection, body->size + piece.size, &err);

    if (status != HTTP_OK) {
        http_incoming_interrupt(connection, status, &err);
        return;
    }
    buf_reserve(body, connection->request.body_bytes - body->size);
    buf_append(body, piece);
}

static void dispatch(struct http_connection *connection)
{
    struct http_incoming *request = &connection->request;

    if (connection->server->draining && !request->route->open && !request->route->lasting)
        http_refuse_as_draining(request);
    else
        request->route->handle(request->route->context, request, &request->body);
}

static enum MHD_Result send_response(struct http_connection *connection)
{
    struct MHD_Response *response = connection->request.response;

    if (!response)
        return MHD_NO;

    enum MHD_Result queued =
        MHD_queue_response(connection->mhd, (unsigned)connection->request.status, response);

    MHD_destroy_response(response);
    connection->request.response = NULL;
    return queued;
}

void *http_incoming_begin(UNUSED void *server, UNUSED const char *uri, struct MHD_Connection *mhd)
{
    struct http_connection *connection =
        MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

    if (connection)
        http_enter(connection, PHASE_HEAD);
    return connection;
}

enum MHD_Result http_incoming_advance(UNUSED void *server, UNUSED struct MHD_Connection *mhd,
                                      const char *path, const char *method, UNUSED const char *version,
                                      const char *upload, size_t *upload_size, void **slot)
{
    struct http_connection *connection = *slot;

    if (!connection)
        return MHD_NO;
    if (connection->phase == PHASE_HEAD)
        read_head(connection, method, path);
    else if (connection->phase == PHASE_BODY && *upload_size > 0)
        read_body(connection, (struct slice){upload, *upload_size});
    else if (connection->phase == PHASE_BODY)
        dispatch(connection);
    *upload_size = 0;
    if (connection->phase == PHASE_HELD && connection->hung_up)
        http_incoming_abandon(connection);
    else if (connection->phase == PHASE_SENDING || connection->phase == PHASE_FEEDING)
        return send_response(connection);
    return MHD_YES;
}

void http_incoming_end(UNUSED void *server, UNUSED struct MHD_Connection *mhd, void **slot,
                       UNUSED enum MHD_RequestTerminationCode code)
{
    struct http_connection *connection = *slot;

    if (!connection)
        return;

    struct http_incoming *request = &connection->request;

    if (connection->phase == PHASE_FEEDING)
        http_incoming_abandon(connection);
    connection->server->body_bytes -= request->body_bytes;
    connection->server->response_bytes -= request->response_bytes;
    if (request->response)
        MHD_destroy_response(request->response);
    buf_free(&request->body);
    buf_free(&request->unsent);
    *request = (struct http_incoming){0};
    http_enter(connection, PHASE_IDLE);
}
