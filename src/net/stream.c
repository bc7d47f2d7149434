/* libcurl makes the connection. Without TLS the stream then takes the socket over, so that a message costs
 * one send() and one recv(); with TLS the bytes go through libcurl. */
#include "net/stream.h"

#include "net/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READ_BYTES = 64 * 1024,
    READ_BYTES_PER_TURN = 256 * 1024,
    WRITE_BYTES = 256 * 1024,
    WRITES_PER_TURN = 4,
};

/* What receive_some() and send_some() return in place of a count. */
enum {
    WOULD_BLOCK = -1,
    BROKEN = -2
};

enum stream_state {
    STREAM_CONNECTING,
    STREAM_OPEN,
    STREAM_OVER
};

struct stream {
    struct loop *loop;
    const struct stream_events *events;
    void *context;
    enum stream_state state;
    bool tls;
    struct transfer transfer;
    char *peer;
    const char *cause; /* of BROKEN */

    int socket; /* -1 until `poll` is in use */
    uv_poll_t poll;
    int polled; /* the events that `poll` waits for */

    /* TLS must retry a write from the same address, so the owner never appends to what is being sent. */
    struct buf queued;
    struct buf sending;
    struct deferred flush;

    struct timer *resume; /* comes back for input that TLS may be holding, which `poll` cannot see */
};

static void on_ready(uv_poll_t *poll, int status, int events);

static void wait_for(struct stream *stream, int events)
{
    if (stream->polled != events)
        uv_poll_start(&stream->poll, events, on_ready);
    stream->polled = events;
}

static void fail(struct stream *stream, const char *cause)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "lost the connection to %s: %s", stream->peer, cause);
    if (stream->socket >= 0)
        wait_for(stream, 0);
    stream->state = STREAM_OVER;
    stream->events->failed(stream->context, &err);
}

static ssize_t socket_outcome(struct stream *stream, ssize_t count)
{
    if (count >= 0)
        return count;
    if (errno == EAGAIN || errno == EINTR)
        return WOULD_BLOCK;
    stream->cause = strerror(errno);
    return BROKEN;
}

static ssize_t tls_outcome(struct stream *stream, CURLcode code, size_t count)
{
    if (code == CURLE_OK)
        return (ssize_t)count;
    if (code == CURLE_AGAIN)
        return WOULD_BLOCK;
    stream->cause = stream->transfer.detail[0] ? stream->transfer.detail : curl_easy_strerror(code);
    return BROKEN;
}

static ssize_t receive_some(struct stream *stream, char *room, size_t size)
{
    if (!stream->tls)
        return socket_outcome(stream, recv(stream->socket, room, size, 0));

    size_t count = 0;
    CURLcode code = curl_easy_recv(stream->transfer.curl, room, size, &count);

    return tls_outcome(stream, code, count);
}

static ssize_t send_some(struct stream *stream, struct slice bytes)
{
    if (!stream->tls)
        return socket_outcome(stream, send(stream->socket, bytes.data, bytes.size, MSG_NOSIGNAL));

    size_t count = 0;
    CURLcode code = curl_easy_send(stream->transfer.curl, bytes.data, bytes.size, &count);

    return tls_outcome(stream, code, count);
}

static void receive(void *context)
{
    struct stream *stream = context;
    char room[READ_BYTES];

    for (size_t total = 0; stream->state == STREAM_OPEN;) {
        if (total >= READ_BYTES_PER_TURN) {
            if (stream->tls)
                timer_start(stream->resume, 1);
            return;
        }

        ssize_t count = receive_some(stream, room, sizeof(room));

        if (count == WOULD_BLOCK)
            return;
        if (count <= 0) {
            fail(stream, count == BROKEN ? stream->cause : "the other end closed it");
            return;
        }
        total += (size_t)count;
        stream->events->data(stream->context, (struct slice){room, (size_t)count});

        /* A short read emptied the socket: asking again would only cost a system call. */
        if (!stream->tls && (size_t)count < sizeof(room))
            return;
    }
}

/* A peer often says why before it hangs up, so the owner gets to read that first. */
static void fail_after_reading(struct stream *stream, const char *cause)
{
    receive(stream);
    if (stream->state == STREAM_OPEN)
        fail(stream, cause);
}

static bool has_output(struct stream *stream)
{
    if (stream->sending.size == 0) {
        struct buf empty = stream->sending;

        stream->sending = stream->queued;
        stream->queued = empty;
    }
    return stream->sending.size > 0;
}

static void flush(void *context)
{
    struct stream *stream = context;

    if (stream->state != STREAM_OPEN)
        return;
    for (int writes = 0; writes < WRITES_PER_TURN && has_output(stream); writes++) {
        ssize_t count = send_some(stream, slice_head(buf_slice(&stream->sending), WRITE_BYTES));

        if (count == WOULD_BLOCK)
            break;
        if (count == BROKEN) {
            fail_after_reading(stream, stream->cause);
            return;
        }
        buf_consume(&stream->sending, (size_t)count);
    }
    wait_for(stream, has_output(stream) ? UV_READABLE | UV_WRITABLE : UV_READABLE);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct stream *stream = CONTAINER_OF(poll, struct stream, poll);

    if (status < 0) {
        fail_after_reading(stream, "it was reset");
        return;
    }
    if (events & UV_READABLE)
        receive(stream);
    if (events & UV_WRITABLE)
        flush(stream);
}

static bool take_socket(struct stream *stream, int socket)
{
    int status = uv_poll_init(loop_uv(stream->loop), &stream->poll, socket);

    if (status < 0) {
        close(socket);
        errno = -status;
        return false;
    }
    stream->socket = socket;
    return true;
}

/* Polls a copy of libcurl's socket, which is ours to close whatever libcurl does with its own. */
static bool adopt_socket(struct stream *stream)
{
    curl_socket_t original = CURL_SOCKET_BAD;

    curl_easy_getinfo(stream->transfer.curl, CURLINFO_ACTIVESOCKET, &original);

    int copy = fcntl(original, F_DUPFD_CLOEXEC, 0);

    if (copy < 0 || !take_socket(stream, copy))
        return false;
    if (!stream->tls)
        transfer_end(&stream->transfer);
    return true;
}

static void on_connected(struct transfer *transfer, const struct error *err)
{
    struct stream *stream = CONTAINER_OF(transfer, struct stream, transfer);

    if (err) {
        stream->state = STREAM_OVER;
        stream->events->failed(stream->context, err);
        return;
    }
    if (!adopt_socket(stream)) {
        fail(stream, strerror(errno));
        return;
    }
    stream->state = STREAM_OPEN;
    wait_for(stream, UV_READABLE);
    loop_defer(stream->loop, &stream->flush);
    if (stream->events->connected)
        stream->events->connected(stream->context);

    /* Until its first read or write, libcurl takes the connection for an idle one that it may close. */
    if (stream->tls)
        receive(stream);
}

static struct stream *new_stream(struct loop *loop, const struct stream_events *events, void *context)
{
    struct stream *stream = mem_alloc(sizeof(*stream));

    stream->loop = loop;
    stream->events = events;
    stream->context = context;
    stream->socket = -1;
    stream->flush = (struct deferred){.run = flush, .context = stream};
    return stream;
}

struct stream *stream_adopt(struct loop *loop, int socket, const struct stream_events *events, void *context)
{
    struct stream *stream = new_stream(loop, events, context);

    if (!take_socket(stream, socket)) {
        stream_close(stream);
        return NULL;
    }
    stream->peer = mem_strdup("a local peer");
    stream->state = STREAM_OPEN;
    wait_for(stream, UV_READABLE);
    return stream;
}

struct stream *stream_open(struct net *net, const struct endpoint *endpoint,
                           const struct stream_events *events, void *context)
{
    struct stream *stream = new_stream(net_loop(net), events, context);

    stream->tls = endpoint->tls;
    stream->resume = stream->tls ? timer_new(stream->loop, receive, stream) : NULL;
    transfer_begin(&stream->transfer, net, endpoint, "/", on_connected);
    curl_easy_setopt(stream->transfer.curl, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(stream->transfer.curl, CURLOPT_FRESH_CONNECT, 1L);
    stream->peer = mem_strdup(stream->transfer.peer);
    return stream;
}

struct buf *stream_output(struct stream *stream)
{
    if (stream->state == STREAM_OPEN && !(stream->polled & UV_WRITABLE))
        loop_defer(stream->loop, &stream->flush);
    return &stream->queued;
}

static void release(uv_handle_t *poll)
{
    free(CONTAINER_OF(poll, struct stream, poll));
}

void stream_close(struct stream *stream)
{
    if (!stream)
        return;
    stream->state = STREAM_OVER;
    loop_cancel(stream->loop, &stream->flush);
    timer_free(stream->resume);
    transfer_end(&stream->transfer);
    buf_free(&stream->queued);
    buf_free(&stream->sending);
    free(stream->peer);
    if (stream->socket < 0) {
        free(stream);
        return;
    }

    /* The struct lasts until the end of this turn, so that a function that raised an event can look at
     * `state` afterwards. */
    uv_close((uv_handle_t *)&stream->poll, release);
    close(stream->socket);
}
