#include "base/buf.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    SMALLEST_BYTES = 120,
    LARGEST_KEPT_BYTES = 512 * 1024,
};

static char *block_of(const struct buf *buf)
{
    return buf->data ? buf->data - buf->consumed : NULL;
}

static void move_to_front(struct buf *buf)
{
    if (buf->consumed == 0)
        return;
    buf->data = memmove(block_of(buf), buf->data, buf->size);
    buf->spare += buf->consumed;
    buf->consumed = 0;
}

void buf_free(struct buf *buf)
{
    free(block_of(buf));
    *buf = (struct buf){0};
}

char *buf_reserve(struct buf *buf, size_t count)
{
    /* Moving is paid for by the bytes consumed since the last move. */
    if (buf->spare < count && buf->consumed >= buf->size)
        move_to_front(buf);
    if (buf->spare < count || !buf->data) {
        size_t spare = MAX(count, MAX(buf->size, SMALLEST_BYTES));
        char *block = mem_resize(block_of(buf), buf->consumed + buf->size + spare, 1);

        buf->data = block + buf->consumed;
        buf->spare = spare;
    }
    return buf->data + buf->size;
}

void buf_commit(struct buf *buf, size_t count)
{
    buf->size += count;
    buf->spare -= count;
}

void buf_append(struct buf *buf, struct slice bytes)
{
    if (bytes.size == 0)
        return;
    memcpy(buf_reserve(buf, bytes.size), bytes.data, bytes.size);
    buf_commit(buf, bytes.size);
}

void buf_append_text(struct buf *buf, const char *text)
{
    buf_append(buf, slice_of(text));
}

void buf_append_byte(struct buf *buf, char byte)
{
    *buf_reserve(buf, 1) = byte;
    buf_commit(buf, 1);
}

void buf_append_number(struct buf *buf, int64_t number)
{
    char digits[20];
    size_t start = sizeof(digits);
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;

    do {
        digits[--start] = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest > 0);
    if (number < 0)
        digits[--start] = '-';
    buf_append(buf, (struct slice){digits + start, sizeof(digits) - start});
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    for (size_t needed = 1;;) {
        char *room = buf_reserve(buf, needed);
        va_list arguments;

        va_start(arguments, format);
        int length = vsnprintf(room, buf->spare, format, arguments);
        va_end(arguments);
        if (length < 0)
            return;
        if ((size_t)length < buf->spare) {
            buf_commit(buf, (size_t)length);
            return;
        }
        needed = (size_t)length + 1;
    }
}

void buf_consume(struct buf *buf, size_t count)
{
    if (!buf->data)
        return;
    buf->data += count;
    buf->size -= count;
    buf->consumed += count;
    if (buf->size > 0)
        return;
    move_to_front(buf);
    if (buf->spare > LARGEST_KEPT_BYTES)
        buf_free(buf);
}

void buf_clear(struct buf *buf)
{
    buf_consume(buf, buf->size);
}

void buf_truncate(struct buf *buf, size_t size)
{
    if (size >= buf->size)
        return;
    buf->spare += buf->size - size;
    buf->size = size;
}

char *buf_text(struct buf *buf)
{
    *buf_reserve(buf, 1) = '\0';
    return buf->data;
}

char *buf_release(struct buf *buf)
{
    move_to_front(buf);
    char *text = buf_text(buf);

    *buf = (struct buf){0};
    return text;
}
