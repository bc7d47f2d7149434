/* An HTTP/1.1 client. It reuses connections, follows no redirect, and never uses a proxy or blocks. */
#pragma once

#include "base/strlist.h"
#include "net/stream.h"

/* Everything here is copied by http_send(). */
struct http_request {
    const struct endpoint *endpoint;
    const char *method;
    const char *path;           /* with its query; see http_escape() */
    const char *const *headers; /* "Name: value", ending with NULL; or NULL */
    struct slice body;
    uint64_t timeout_ms;       /* for the whole exchange; 0 for none */
    uint64_t silence_ms;       /* for each wait for the next piece of a streamed body; 0 for none */
    const char *streamed_type; /* if set, `data` gets only a body of this Content-Type. It is not copied */
    bool announces_body;       /* `data` is first called as soon as the head is in, perhaps with no bytes */
    bool own_connection;       /* neither reuse one nor leave one open */
    size_t max_body_bytes;     /* of a collected response; 0 for 16 MiB */

    /* Never sent twice, as libcurl otherwise does when a reused connection breaks. A failure after it may
     * have arrived is ERROR_WORKER_LOST. */
    bool at_most_once;
};

enum {
    HTTP_OK = 200,
    HTTP_NOT_MODIFIED = 304,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_WRONG_METHOD = 405,
    HTTP_TOO_SLOW = 408,
    HTTP_CONFLICT = 409,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503,
};

struct http_response {
    int status;
    struct strlist headers;
    struct buf body; /* what was not given to `data` */
};

struct http_exchange;

/* No event is called from inside an HTTP function. */
struct http_events {
    /* If set, gets the body of a 2xx response piece by piece, and may cancel the exchange. Otherwise the
     * body is collected. */
    void (*data)(void *context, struct slice bytes);

    /* Exactly one of `response` and `err` is set; no response in time is ERROR_UNAVAILABLE. The exchange is
     * freed afterwards, and must not be cancelled. */
    void (*done)(void *context, const struct http_response *response, const struct error *err);
};

struct http_exchange *http_send(struct net *net, const struct http_request *request,
                                struct http_events events, void *context);

/* Frees an exchange that is not done. No event follows. Accepts NULL. */
void http_cancel(struct http_exchange *exchange);

static inline bool http_is_success(int status)
{
    return status >= 200 && status < 300;
}

/* The value of the first header of that name, or NULL. */
const char *http_header(const struct http_response *response, const char *name);

/* Returns `text` percent-encoded for a path segment or a query, to free(). */
char *http_escape(const char *text);
