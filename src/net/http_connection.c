/* What libmicrohttpd does not do for a connection: notice a hang-up while it is suspended, limit a whole
 * request's time and not only each silence, and close without losing a refusal. */
#include "net/http_server_private.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    GATHER_MS = 4,
    LINGER_MS = 5000,
    CROWDED_IDLE_MS = 2000, /* while new callers wait for a connection */
    DISCARD_BYTES = 64 << 10,
};

static struct http_connection *watch(struct http_server *server, int socket, int events, uv_poll_cb callback)
{
    struct http_connection *connection = mem_alloc(sizeof(*connection));

    if (uv_poll_init(loop_uv(server->loop), &connection->poll, socket) < 0) {
        free(connection);
        return NULL;
    }
    uv_poll_start(&connection->poll, events, callback);
    connection->server = server;
    connection->socket = socket;
    DL_APPEND(server->connections, connection);
    server->connection_count++;
    return connection;
}

static void release(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct http_connection, poll));
}

void http_connection_free(struct http_connection *connection)
{
    DL_DELETE(connection->server->connections, connection);
    connection->server->connection_count--;
    uv_close((uv_handle_t *)&connection->poll, release);
    if (connection->phase == PHASE_LINGERING)
        close(connection->socket);
}

void http_connection_suspend(struct http_connection *connection)
{
    connection->suspended = true;
    MHD_suspend_connection(connection->mhd);
}

void http_connection_resume(struct http_connection *connection)
{
    if (!connection->suspended)
        return;
    connection->suspended = false;
    MHD_resume_connection(connection->mhd);
    if (!connection->is_unhurried)
        loop_defer(connection->server->loop, &connection->server->run);
    else if (!timer_is_set(connection->server->gather))
        timer_start(connection->server->gather, GATHER_MS);
    connection->is_unhurried = false;
}

void http_gather_reply(struct http_incoming *request)
{
    struct http_connection *connection = http_connection_of(request);

    connection->is_unhurried = connection->suspended;
}

static void discard_input(uv_poll_t *poll, int status, UNUSED int events)
{
    struct http_connection *connection = CONTAINER_OF(poll, struct http_connection, poll);
    char unwanted[DISCARD_BYTES];
    ssize_t count = status < 0 ? 0 : recv(connection->socket, unwanted, sizeof(unwanted), 0);

    if (count == 0 || (count < 0 && errno != EAGAIN))
        http_connection_free(connection);
}

/* Closing a socket that has unread input resets it, and a caller that is still sending would then see that
 * instead of the refusal. So a copy of the socket stays open until the caller is done. */
static void linger(struct http_server *server, int socket)
{
    int copy = server->connection_count < server->max_connections ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    struct http_connection *connection = copy < 0 ? NULL : watch(server, copy, UV_READABLE, discard_input);

    if (connection)
        http_enter(connection, PHASE_LINGERING);
    else if (copy >= 0)
        close(copy);
}

/* The socket is watched for this from its start to its end, so that a call pays no system call for it. */
static void on_hang_up(uv_poll_t *poll, UNUSED int status, UNUSED int events)
{
    struct http_connection *connection = CONTAINER_OF(poll, struct http_connection, poll);

    uv_poll_stop(poll);
    connection->hung_up = true;
    if (http_is_held(connection))
        http_incoming_abandon(connection);
}

static struct http_connection *adopt(struct http_server *server, struct MHD_Connection *mhd)
{
    int socket = MHD_get_connection_info(mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct http_connection *connection = watch(server, socket, UV_DISCONNECT, on_hang_up);

    if (!connection) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    connection->mhd = mhd;
    http_enter(connection, PHASE_IDLE);
    return connection;
}

void http_connection_notify(void *server, struct MHD_Connection *mhd, void **slot,
                            enum MHD_ConnectionNotificationCode code)
{
    struct http_connection *connection = *slot;

    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
        *slot = adopt(server, mhd);
    } else if (connection) {
        if (connection->unread)
            linger(server, connection->socket);
        http_connection_free(connection);
    }
}

static double time_limit_ms(const struct http_connection *connection)
{
    const struct http_server *server = connection->server;

    if (connection->phase == PHASE_LINGERING)
        return LINGER_MS;
    if (connection->phase != PHASE_IDLE)
        return server->settings->transfer_seconds * 1000;
    if (connection->hung_up || server->connection_count >= server->max_connections)
        return CROWDED_IDLE_MS;
    return server->settings->idle_seconds * 1000;
}

void http_connection_check_time(struct http_connection *connection)
{
    uint64_t spent_ms = http_now_ms(connection->server) - connection->phase_since_ms;
    struct error err;

    if (http_is_held(connection) || (double)spent_ms < time_limit_ms(connection))
        return;
    if (connection->phase == PHASE_LINGERING) {
        http_connection_free(connection);
        return;
    }
    if (connection->phase == PHASE_HEAD || connection->phase == PHASE_BODY) {
        error_set(&err, ERROR_BAD_ENVELOPE,
                  "the request did not arrive within the `http.transfer_seconds` of %g",
                  connection->server->settings->transfer_seconds);
        http_incoming_interrupt(connection, HTTP_TOO_SLOW, &err);
    }
    shutdown(connection->socket, SHUT_RDWR); /* libmicrohttpd sees this, and closes the connection */
}
