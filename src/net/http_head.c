#include "net/http_head.h"

#define END_OF_HEAD "\r\n\r\n"

enum {
    MAX_HEAD_BYTES = 16 * 1024
};

static bool is_whole(const struct buf *head)
{
    size_t size = strlen(END_OF_HEAD);

    return head->size >= size && memcmp(head->data + head->size - size, END_OF_HEAD, size) == 0;
}

int http_head_take(struct buf *head, struct slice *input)
{
    while (!is_whole(head)) {
        if (input->size == 0)
            return HTTP_HEAD_INCOMPLETE;
        if (head->size == MAX_HEAD_BYTES)
            return HTTP_HEAD_BROKEN;
        buf_append(head, slice_take(input, 1));
    }

    const char *code = strchr(buf_text(head), ' ');
    long status = code && slice_starts_with(buf_slice(head), SLICE("HTTP/1.")) ? strtol(code, NULL, 10) : 0;

    return status >= 100 && status <= 999 ? (int)status : HTTP_HEAD_BROKEN;
}
