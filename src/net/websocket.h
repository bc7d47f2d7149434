/* The client's side of a WebSocket, as bytes to send and a parser of those received. No I/O, and payloads are
 * not copied. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    WEBSOCKET_MAX_HEADER_BYTES = 10
};

enum websocket_piece {
    WEBSOCKET_NEED_MORE,
    WEBSOCKET_ACCEPTED, /* messages may now be sent */
    WEBSOCKET_REFUSED,  /* see `status`; the payload is as much of the body as came with the head */
    WEBSOCKET_BEGINNING,
    WEBSOCKET_MORE, /* of the same message */
    WEBSOCKET_CLOSED,
    WEBSOCKET_BROKEN,
};

/* A zeroed struct is at the start of a connection. */
struct websocket {
    int status;
    struct buf head; /* of the response; later, the payload of a ping */
    unsigned char header[WEBSOCKET_MAX_HEADER_BYTES];
    size_t header_size;
    unsigned opcode;
    uint64_t remaining; /* of the current frame */
    bool is_at_beginning;
};

/* `headers` is any number of lines, each ended by CRLF. */
void websocket_write_request(struct buf *out, const char *host, const char *path, const char *protocol,
                             const char *headers);

/* One binary message, of `prefix` and then `bytes`. */
void websocket_write(struct buf *out, struct slice prefix, struct slice bytes);

/* Takes the next piece off the front of `input`, and appends to `replies` what the protocol owes the server.
 * A message's payload is never empty. Do not read on after a refusal, a close or a break. */
enum websocket_piece websocket_parse(struct websocket *socket, struct slice *input, struct slice *payload,
                                     struct buf *replies);

void websocket_free(struct websocket *socket);
