#include "wire/file_order.h"

#include "wire/frame.h"

void file_order_encode(struct buf *out, const struct file_order *order)
{
    buf_append(out, BYTES_OF(order->options));
    for (size_t i = 0; i < FILE_TEXTS; i++) {
        buf_append(out, BYTES_OF(order->texts[i].size));
        buf_append(out, order->texts[i]);
        buf_append_byte(out, '\0');
    }
}

bool file_order_decode(struct file_order *order, struct slice bytes)
{
    struct frame rest = {.payload = bytes};
    size_t size;

    if (!frame_take_prefix(&rest, &order->options, sizeof(order->options)))
        return false;
    for (size_t i = 0; i < FILE_TEXTS; i++) {
        if (!frame_take_prefix(&rest, &size, sizeof(size)) || size >= rest.payload.size)
            return false;
        order->texts[i] = slice_head(rest.payload, size);
        rest.payload = slice_after(rest.payload, size + 1);
    }
    return true;
}
