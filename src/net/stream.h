/* One byte stream over TCP, TLS or a Unix socket. It never uses a proxy and never blocks. */
#pragma once

#include "base/buf.h"
#include "net/net.h"

/* Strings are borrowed for the call that takes the endpoint. */
struct endpoint {
    const char *unix_path; /* if set, `host` and `port` are not used */
    const char *host;      /* a name or an address, without brackets */
    int port;
    bool tls;
    bool unverified;     /* accept any certificate */
    const char *ca_file; /* NULL for the system's */
    const char *cert_file;
    const char *key_file;
    struct slice ca_pem, cert_pem, key_pem; /* each, if not empty, in place of its file */
};

struct stream;

/* No event is called from inside a stream function. Any event may close the stream. */
struct stream_events {
    /* May be NULL. */
    void (*connected)(void *context);

    /* `bytes` is valid during the call. */
    void (*data)(void *context, struct slice bytes);

    /* The connection could not be made, broke, or was closed by the peer: ERROR_UNAVAILABLE. This is the
     * last event, and the owner must still call stream_close(). */
    void (*failed)(void *context, const struct error *err);
};

struct stream *stream_open(struct net *net, const struct endpoint *endpoint,
                           const struct stream_events *events, void *context);

/* Takes over a connected socket that does not block, and closes it even if this fails. `connected` is not
 * called. */
struct stream *stream_adopt(struct loop *loop, int socket, const struct stream_events *events, void *context);

/* Returns the buffer to append outgoing bytes to. They are sent together at the end of this turn of the
 * loop, or once the stream is connected. Ask again for each write. */
struct buf *stream_output(struct stream *stream);

/* Drops what is unsent and frees the stream. No event follows. Accepts NULL. */
void stream_close(struct stream *stream);
