#include "net/websocket.h"

#include "base/encoding.h"
#include "net/http_head.h"

#include <endian.h>
#include <openssl/rand.h>

enum {
    OPCODE_CONTINUATION = 0,
    OPCODE_BINARY = 2,
    OPCODE_CLOSE = 8,
    OPCODE_PING = 9,
    OPCODE_PONG = 10,
    OPCODE_BITS = 0x0F,
    FINAL = 0x80,
    MASKED = 0x80,

    LONGEST_SHORT = 125, /* a length above it is one of the next two, and the true one follows */
    LENGTH_IN_16_BITS = 126,
    LENGTH_IN_64_BITS = 127,

    KEY_BYTES = 16,
    SWITCHING_PROTOCOLS = 101,
};

void websocket_write_request(struct buf *out, const char *host, const char *path, const char *protocol,
                             const char *headers)
{
    unsigned char key[KEY_BYTES] = {0};

    RAND_bytes(key, sizeof(key));
    buf_printf(out,
               "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n%s"
               "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: %s\r\nSec-WebSocket-Key: ",
               path, host, headers, protocol);
    base64_encode(out, (struct slice){(const char *)key, sizeof(key)});
    buf_append_text(out, "\r\n\r\n");
}

static void write_length(struct buf *out, size_t size)
{
    uint64_t wide = htobe64(size);
    size_t extra = size <= LONGEST_SHORT ? 0 : size <= UINT16_MAX ? 2 : 8;

    buf_append_byte(out, (char)(MASKED | (extra == 0   ? size
                                          : extra == 2 ? LENGTH_IN_16_BITS
                                                       : LENGTH_IN_64_BITS)));
    buf_append(out, (struct slice){(const char *)&wide + sizeof(wide) - extra, extra});
}

static void apply_mask(char *bytes, size_t size, uint32_t mask)
{
    uint64_t twice = (uint64_t)mask << 32 | mask;

    for (uint64_t word; size >= sizeof(word); bytes += sizeof(word), size -= sizeof(word)) {
        memcpy(&word, bytes, sizeof(word));
        word ^= twice;
        memcpy(bytes, &word, sizeof(word));
    }
    for (size_t i = 0; i < size; i++)
        bytes[i] = (char)(bytes[i] ^ ((const char *)&twice)[i]);
}

static void write_frame(struct buf *out, unsigned opcode, struct slice prefix, struct slice bytes)
{
    size_t size = prefix.size + bytes.size;
    uint32_t mask = 0;

    RAND_bytes((unsigned char *)&mask, sizeof(mask));
    buf_append_byte(out, (char)(FINAL | opcode));
    write_length(out, size);
    buf_append(out, (struct slice){(const char *)&mask, sizeof(mask)});
    buf_append(out, prefix);
    buf_append(out, bytes);
    apply_mask(out->data + out->size - size, size, mask);
}

void websocket_write(struct buf *out, struct slice prefix, struct slice bytes)
{
    write_frame(out, OPCODE_BINARY, prefix, bytes);
}

static enum websocket_piece parse_head(struct websocket *socket, struct slice *input, struct slice *payload)
{
    int status = http_head_take(&socket->head, input);

    if (status == HTTP_HEAD_INCOMPLETE)
        return WEBSOCKET_NEED_MORE;
    if (status == HTTP_HEAD_BROKEN)
        return WEBSOCKET_BROKEN;
    buf_clear(&socket->head);
    socket->status = status;
    *payload = *input;
    return status == SWITCHING_PROTOCOLS ? WEBSOCKET_ACCEPTED : WEBSOCKET_REFUSED;
}

static size_t header_size_wanted(const struct websocket *socket)
{
    unsigned length = socket->header_size < 2 ? 0 : socket->header[1];

    return length == LENGTH_IN_64_BITS ? 10 : length == LENGTH_IN_16_BITS ? 4 : 2;
}

/* A server masks nothing, and no extension was offered. */
static bool open_frame(struct websocket *socket)
{
    const unsigned char *header = socket->header;

    socket->opcode = header[0] & OPCODE_BITS;
    socket->remaining = socket->header_size == 2 ? header[1] : 0;
    for (size_t i = 2; i < socket->header_size; i++)
        socket->remaining = socket->remaining << 8 | header[i];
    socket->header_size = 0;
    socket->is_at_beginning |= socket->opcode != OPCODE_CONTINUATION && socket->opcode < OPCODE_CLOSE;
    return !(header[0] & ~(FINAL | OPCODE_BITS)) && !(header[1] & MASKED) &&
           (socket->opcode < OPCODE_CLOSE || socket->remaining <= LONGEST_SHORT);
}

static void take_control(struct websocket *socket, struct slice part, struct buf *replies)
{
    buf_append(&socket->head, part);
    if (socket->remaining > 0)
        return;
    if (socket->opcode == OPCODE_PING)
        write_frame(replies, OPCODE_PONG, SLICE(""), buf_slice(&socket->head));
    buf_clear(&socket->head);
}

enum websocket_piece websocket_parse(struct websocket *socket, struct slice *input, struct slice *payload,
                                     struct buf *replies)
{
    if (socket->status == 0)
        return parse_head(socket, input, payload);
    while (input->size > 0) {
        if (socket->remaining == 0) {
            socket->header[socket->header_size++] = (unsigned char)*slice_take(input, 1).data;
            if (socket->header_size < header_size_wanted(socket))
                continue;
            if (!open_frame(socket))
                return WEBSOCKET_BROKEN;
            if (socket->opcode == OPCODE_CLOSE)
                return WEBSOCKET_CLOSED;
        }
        *payload = slice_take(input, MIN(socket->remaining, input->size));
        socket->remaining -= payload->size;
        if (socket->opcode > OPCODE_CLOSE) {
            take_control(socket, *payload, replies);
        } else if (payload->size > 0) {
            bool begins = socket->is_at_beginning;

            socket->is_at_beginning = false;
            return begins ? WEBSOCKET_BEGINNING : WEBSOCKET_MORE;
        }
    }
    return WEBSOCKET_NEED_MORE;
}

void websocket_free(struct websocket *socket)
{
    buf_free(&socket->head);
}
