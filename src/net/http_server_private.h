/* What the server's files share: http_server.c listens and drives libmicrohttpd, http_connection.c watches
 * sockets and clocks, http_incoming.c sees a request through, http_feed.c a response in pieces, and
 * http_access.c says who may ask. */
#pragma once

#include "net/http_server.h"

#include <microhttpd.h>
#include <utlist.h>

#define HTTP_RETRY_AFTER_SECONDS "1"

/*  IDLE -> HEAD -> BODY -> HELD -> (FEEDING) -> SENDING -> IDLE
 *
 * A refusal skips to SENDING. A connection that ends with its request unread is LINGERING at last. */
enum http_phase {
    PHASE_IDLE,
    PHASE_HEAD,
    PHASE_BODY,
    PHASE_HELD,    /* suspended in libmicrohttpd, which then does not watch the socket */
    PHASE_FEEDING, /* suspended whenever all that was written has been sent */
    PHASE_SENDING,
    PHASE_LINGERING,
};

struct http_incoming {
    const struct http_route *route;
    struct buf body;
    size_t body_bytes;     /* its share of the server's `body_bytes` */
    size_t response_bytes; /* likewise */
    int status;
    struct MHD_Response *response; /* until libmicrohttpd has it */
    struct buf unsent;             /* of a feed */
    bool is_fed_in_full;
    loop_callback *abandoned;
    void *context;
};

struct http_connection {
    struct http_server *server;
    struct MHD_Connection *mhd; /* NULL once lingering */
    int socket;
    uv_poll_t poll;
    enum http_phase phase;
    uint64_t phase_since_ms;
    bool suspended;
    bool is_unhurried; /* when it is next resumed */
    bool hung_up;
    bool unread; /* the caller may still be sending a request that was refused */
    struct http_incoming request;
    struct http_connection *prev, *next;
};

struct route_entry {
    struct http_route route;
    struct route_entry *next;
};

struct http_server {
    struct loop *loop;
    const struct http_server_settings *settings;
    char *address;
    struct MHD_Daemon *daemon;
    struct route_entry *routes;

    struct http_connection *connections;
    size_t connection_count;
    size_t max_connections;
    size_t body_bytes;
    size_t response_bytes;

    uv_poll_t poll;
    struct deferred run;
    struct timer *run_again;
    struct timer *gather;
    struct timer *sweep;

    int64_t turned_away;
    bool draining;
    loop_callback *closed; /* set once closing */
    void *context;
    uint64_t close_by_ms;
};

static inline uint64_t http_now_ms(const struct http_server *server)
{
    return uv_now(loop_uv(server->loop));
}

static inline void http_enter(struct http_connection *connection, enum http_phase phase)
{
    connection->phase = phase;
    connection->phase_since_ms = http_now_ms(connection->server);
}

static inline struct http_connection *http_connection_of(const struct http_incoming *request)
{
    return CONTAINER_OF(request, struct http_connection, request);
}

/* Whether a handler has the request, and must hear if it goes. */
static inline bool http_is_held(const struct http_connection *connection)
{
    return connection->phase == PHASE_HELD || connection->phase == PHASE_FEEDING;
}

/* http_connection.c */
void http_connection_suspend(struct http_connection *connection);
void http_connection_resume(struct http_connection *connection); /* harmless if it is not suspended */
void http_connection_notify(void *server, struct MHD_Connection *mhd, void **slot,
                            enum MHD_ConnectionNotificationCode code);
void http_connection_check_time(struct http_connection *connection);
void http_connection_free(struct http_connection *connection);

/* http_incoming.c. The first three are libmicrohttpd's callbacks. */
void *http_incoming_begin(void *server, const char *uri, struct MHD_Connection *mhd);
enum MHD_Result http_incoming_advance(void *server, struct MHD_Connection *mhd, const char *path,
                                      const char *method, const char *version, const char *upload,
                                      size_t *upload_size, void **slot);
void http_incoming_end(void *server, struct MHD_Connection *mhd, void **slot,
                       enum MHD_RequestTerminationCode code);

/* Takes over a response, to send it when the connection next runs. */
void http_incoming_respond(struct http_incoming *request, int status, const char *content_type,
                           struct MHD_Response *response);

/* The response is complete, and this much of it has yet to be sent. */
void http_incoming_finish(struct http_incoming *request, size_t unsent_bytes);

/* Drops a request that is held, and tells its handler. */
void http_incoming_abandon(struct http_connection *connection);

/* Refuses a request in the middle, where libmicrohttpd takes no response. The connection must then end. */
void http_incoming_interrupt(struct http_connection *connection, int status, const struct error *reason);

/* http_access.c. Returns HTTP_OK, or the status to refuse with. */
int http_check_access(const struct http_connection *connection, const struct http_route *route,
                      struct error *err);

static inline const char *http_header_of(const struct http_connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection->mhd, MHD_HEADER_KIND, name);
}
