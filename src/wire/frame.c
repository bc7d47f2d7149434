#include "wire/frame.h"

bool frame_take(struct slice *input, struct frame *frame, struct error *err)
{
    struct frame_header header;

    *frame = (struct frame){0};
    if (input->size < sizeof(header))
        return true;
    memcpy(&header, input->data, sizeof(header));
    if (header.type == 0 || header.type >= FRAME_TYPE_END || header.flags > FRAME_MORE ||
        header.size > FRAME_MAX_PAYLOAD)
        return error_set(err, ERROR_SANDBOX, "the channel carried bytes that are not a frame");

    size_t size = sizeof(header) + header.size;

    if (input->size < size)
        return true;
    *frame = (struct frame){
        .type = header.type,
        .flags = header.flags,
        .call = header.call,
        .payload = {input->data + sizeof(header), header.size},
        .whole = {input->data, size},
    };
    *input = slice_after(*input, size);
    return true;
}

bool frame_take_prefix(struct frame *frame, void *prefix, size_t size)
{
    if (frame->payload.size < size)
        return false;
    memcpy(prefix, frame->payload.data, size);
    frame->payload = slice_after(frame->payload, size);
    return true;
}

void frame_put(struct buf *out, enum frame_type type, uint32_t call, struct slice value)
{
    buf_reserve(out, value.size + (value.size / FRAME_MAX_PAYLOAD + 1) * sizeof(struct frame_header));
    do {
        struct slice piece = slice_head(value, FRAME_MAX_PAYLOAD);
        struct frame_header header = {(uint8_t)type, piece.size < value.size ? FRAME_MORE : 0,
                                      (uint16_t)piece.size, call};

        buf_append(out, BYTES_OF(header));
        buf_append(out, piece);
        value = slice_after(value, piece.size);
    } while (value.size > 0);
}

void frame_put_prefixed(struct buf *out, enum frame_type type, uint32_t call, struct slice prefix,
                        struct slice rest)
{
    struct frame_header header = {(uint8_t)type, 0, (uint16_t)(prefix.size + rest.size), call};

    buf_append(out, BYTES_OF(header));
    buf_append(out, prefix);
    buf_append(out, rest);
}

void frame_readdress(char *frames, size_t size, uint32_t call)
{
    struct frame_header header;

    for (size_t at = 0; at < size; at += sizeof(header) + header.size) {
        memcpy(&header, frames + at, sizeof(header));
        header.call = call;
        memcpy(frames + at, &header, sizeof(header));
    }
}
