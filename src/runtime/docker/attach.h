/* What an engine sends on an attach connection: an HTTP response head, and then frames, each of which is a
 * stream number, three zeros, a 32-bit big-endian length and that many bytes. No I/O, and payloads are not
 * copied. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum {
    ATTACH_HEADER_BYTES = 8
};

enum attach_piece {
    ATTACH_NEED_MORE,
    ATTACH_ACCEPTED, /* the head is in: the connection may now be written to */
    ATTACH_STDOUT,
    ATTACH_STDERR,
    ATTACH_ENGINE_ERROR, /* text from the engine itself */
    ATTACH_BROKEN,       /* refused, or not this protocol; do not read on */
};

/* A zeroed struct is at the start of a connection. */
struct attach_parser {
    bool accepted;
    struct buf head;
    unsigned char header[ATTACH_HEADER_BYTES];
    size_t header_size;
    enum attach_piece stream;
    size_t remaining; /* of the current frame */
};

/* Takes the next piece off the front of `input`. For the three streams, `payload` is as much of one frame as
 * `input` holds. For ATTACH_BROKEN, `err` says why. */
enum attach_piece attach_parse(struct attach_parser *parser, struct slice *input, struct slice *payload,
                               struct error *err);

/* Sets `err` to the first line that a program printed, given all its frames. Returns false. */
bool attach_read_complaint(struct slice frames, struct error *err);

void attach_parser_free(struct attach_parser *parser);
