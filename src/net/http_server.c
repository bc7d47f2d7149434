/* libmicrohttpd keeps its sockets in an epoll set of its own, and the loop watches that. */
#include "net/http_server_private.h"

#include <netinet/tcp.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    SWEEP_MS = 500,
    CLOSING_MS = 5000,
    KEEPALIVE_IDLE_SECONDS = 15,
    KEEPALIVE_INTERVAL_SECONDS = 5,
};

static void release(uv_handle_t *handle)
{
    struct http_server *server = CONTAINER_OF(handle, struct http_server, poll);
    struct route_entry *entry;
    struct route_entry *next;

    server->closed(server->context);
    LL_FOREACH_SAFE(server->routes, entry, next)
        free(entry);
    free(server->address);
    free(server);
}

static void close_if_done(struct http_server *server)
{
    if (!server->closed || (server->response_bytes > 0 && http_now_ms(server) < server->close_by_ms))
        return;
    uv_close((uv_handle_t *)&server->poll, release);
    MHD_stop_daemon(server->daemon);
    while (server->connections)
        http_connection_free(server->connections);
    loop_cancel(server->loop, &server->run);
    timer_free(server->run_again);
    timer_free(server->gather);
    timer_free(server->sweep);
}

static void run(void *context)
{
    struct http_server *server = context;
    MHD_UNSIGNED_LONG_LONG delay_ms;

    timer_stop(server->gather);
    MHD_run(server->daemon);

    /* A timer, and not deferred work, so that a long upload leaves the rest of the loop its turns. */
    if (MHD_get_timeout(server->daemon, &delay_ms) == MHD_YES)
        timer_start(server->run_again, delay_ms);
    else
        timer_stop(server->run_again);
    close_if_done(server);
}

static void on_activity(uv_poll_t *poll, UNUSED int status, UNUSED int events)
{
    struct http_server *server = CONTAINER_OF(poll, struct http_server, poll);

    loop_defer(server->loop, &server->run);
}

static void sweep(void *context)
{
    struct http_server *server = context;
    struct http_connection *connection;
    struct http_connection *next;

    DL_FOREACH_SAFE(server->connections, connection, next)
        http_connection_check_time(connection);
    loop_defer(server->loop, &server->run);
}

static void set_option(int socket, int level, int name, int value)
{
    setsockopt(socket, level, name, &value, sizeof(value));
}

/* Returns the socket, and puts the port that was bound in `address`. */
static int open_listener(union address *address)
{
    int listener = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    socklen_t size = sizeof(*address);

    if (listener < 0)
        return -1;
    set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);

    /* Connections inherit these, by which a caller whose machine vanished is seen to hang up. */
    set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_option(listener, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    if (bind(listener, &address->any, size) == 0 && listen(listener, SOMAXCONN) == 0 &&
        getsockname(listener, &address->any, &size) == 0)
        return listener;
    close(listener);
    return -1;
}

/* Callers must not use up the descriptors that sandboxes and brokers need. */
static size_t limit_connections(const struct http_server_settings *settings)
{
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

    getrlimit(RLIMIT_NOFILE, &limit);
    return MIN((size_t)settings->max_connections, limit.rlim_cur / 2);
}

static bool start_daemon(struct http_server *server, int listener)
{
    /* clang-format off */
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME, 0, NULL, NULL, http_incoming_advance, server,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)server->max_connections,
        MHD_OPTION_NOTIFY_CONNECTION, http_connection_notify, server,
        MHD_OPTION_URI_LOG_CALLBACK, http_incoming_begin, server,
        MHD_OPTION_NOTIFY_COMPLETED, http_incoming_end, server,
        MHD_OPTION_END);
    /* clang-format on */
    if (!server->daemon)
        return false;

    int events = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;

    if (uv_poll_init(loop_uv(server->loop), &server->poll, events) == 0)
        return true;
    MHD_stop_daemon(server->daemon);
    return false;
}

struct http_server *http_server_open(struct loop *loop, const struct http_server_settings *settings,
                                     struct error *err)
{
    union address address = settings->address;
    int listener = open_listener(&address);

    if (listener < 0) {
        error_from_errno(err, "cannot listen on %s (`http.listen` chooses the address)", settings->listen);
        return NULL;
    }

    struct http_server *server = mem_alloc(sizeof(*server));

    server->loop = loop;
    server->settings = settings;
    server->max_connections = limit_connections(settings);
    if (!start_daemon(server, listener)) {
        error_from_errno(err, "cannot start the HTTP server");
        free(server);
        return NULL;
    }
    server->address = address_format(&address);
    server->run = (struct deferred){.run = run, .context = server};
    server->run_again = timer_new(loop, run, server);
    server->gather = timer_new(loop, run, server);
    server->sweep = timer_new(loop, sweep, server);
    timer_repeat(server->sweep, SWEEP_MS);
    uv_poll_start(&server->poll, UV_READABLE, on_activity);
    return server;
}

void http_server_route(struct http_server *server, struct http_route route)
{
    struct route_entry *entry = mem_alloc(sizeof(*entry));

    entry->route = route;
    LL_PREPEND(server->routes, entry);
}

const char *http_server_address(const struct http_server *server)
{
    return server->address;
}

int64_t http_server_count_turned_away(const struct http_server *server)
{
    return server->turned_away;
}

bool http_server_is_congested(const struct http_server *server)
{
    return server->response_bytes > (uint64_t)server->settings->max_buffer_bytes;
}

void http_server_drain(struct http_server *server)
{
    server->draining = true;
}

bool http_server_is_draining(const struct http_server *server)
{
    return server->draining;
}

void http_server_close(struct http_server *server, loop_callback *closed, void *context)
{
    server->draining = true;
    server->closed = closed;
    server->context = context;
    server->close_by_ms = http_now_ms(server) + CLOSING_MS;
    loop_defer(server->loop, &server->run);
}
