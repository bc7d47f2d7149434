/* An HTTP/1.1 server: libmicrohttpd on the event loop. It checks access, reads bodies within its limits, and
 * gives whole requests to the handlers of their routes. Its own refusals are ToolResults. */
#pragma once

#include "net/address.h"
#include "net/http.h"

#define HTTP_JSON "application/json"

struct http_server;

/* A request. It is its handler's until it is answered or abandoned. */
struct http_incoming;

struct http_server_settings {
    char *listen; /* `address`, as it was written */
    union address address;
    char *token; /* NULL to serve only requests that are addressed to loopback */
    int64_t max_connections;
    int64_t max_body_bytes;
    int64_t max_buffer_bytes; /* bodies and unsent responses, over all connections */
    double transfer_seconds;  /* to read a request, and again to write a response */
    double idle_seconds;
};

struct http_route {
    const char *method; /* GET serves HEAD too. Any other method is closed to web pages. */
    const char *path;

    /* Answers now, or calls http_hold(). It may move `body` away. */
    void (*handle)(void *context, struct http_incoming *request, struct buf *body);
    void *context;

    bool open;    /* needs no token, and is served while draining */
    bool lasting; /* is served while draining */
};

/* `settings` must outlive the server. */
struct http_server *http_server_open(struct loop *loop, const struct http_server_settings *settings,
                                     struct error *err);

void http_server_route(struct http_server *server, struct http_route route);

/* HOST:PORT, with the port that was really bound. */
const char *http_server_address(const struct http_server *server);

/* Whether callers are so far behind in reading their responses that no more should be made. */
bool http_server_is_congested(const struct http_server *server);

/* The requests that it has refused with 429 or 503. */
int64_t http_server_count_turned_away(const struct http_server *server);

/* From now on only `open` and `lasting` routes are called, and each response closes its connection. */
void http_server_drain(struct http_server *server);
bool http_server_is_draining(const struct http_server *server);

/* Gives responses a few seconds to go out, frees the server, and calls `closed`. No request may be held. */
void http_server_close(struct http_server *server, loop_callback *closed, void *context);

/* A decoded parameter of the query, or the empty slice. */
struct slice http_parameter(const struct http_incoming *request, const char *name);

/* Keeps the request, to answer later. If the caller hangs up first, `abandoned` is called, never from inside
 * a function of this header, and the request is gone. */
void http_hold(struct http_incoming *request, loop_callback *abandoned, void *context);

/* Lets the reply that follows wait a few milliseconds for others, so that callers are woken less often. */
void http_gather_reply(struct http_incoming *request);

/* Each answers the request, and copies its arguments. 429 and 503 come with Retry-After. */
void http_reply(struct http_incoming *request, int status, const char *content_type, struct slice body);
void http_refuse(struct http_incoming *request, int status, const struct error *reason);

/* The 503 of a server that is draining. */
void http_refuse_as_draining(struct http_incoming *request);

/* Answers a held request with 200, and a body that is written bit by bit. It stays held until
 * http_end_feed(). */
void http_begin_feed(struct http_incoming *request, const char *content_type);

/* The buffer to append the next of that body to. Ask again for each write. */
struct buf *http_feed(struct http_incoming *request);

size_t http_unsent_bytes(const struct http_incoming *request);
void http_end_feed(struct http_incoming *request);
