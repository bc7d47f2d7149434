/* A byte buffer that grows at the back and is consumed from the front, both in amortised constant
 * time. A zeroed struct is an empty buffer. */
#pragma once

#include "base/memory.h"
#include "base/slice.h"

#include <stdint.h>

struct buf {
    char *data;
    size_t size;
    size_t spare;    /* bytes allocated after the content */
    size_t consumed; /* bytes allocated before the content */
};

#define AUTO_BUF CLEANUP(buf_free)

/* Leaves an empty buffer, ready for use. */
void buf_free(struct buf *buf);

/* Returns room for at least `count` more bytes. Fill some, then say how many with buf_commit(). */
char *buf_reserve(struct buf *buf, size_t count) __attribute__((returns_nonnull));
void buf_commit(struct buf *buf, size_t count);

void buf_append(struct buf *buf, struct slice bytes);
void buf_append_text(struct buf *buf, const char *text);
void buf_append_byte(struct buf *buf, char byte);
void buf_append_number(struct buf *buf, int64_t number);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);

/* Drops bytes from the front. A large buffer that this empties gives its memory back. */
void buf_consume(struct buf *buf, size_t count);
void buf_clear(struct buf *buf);
void buf_truncate(struct buf *buf, size_t size);

/* The content as a C string, valid until the buffer changes. */
char *buf_text(struct buf *buf) __attribute__((returns_nonnull));

/* Hands the content to the caller as a C string to free(), and leaves the buffer empty. */
char *buf_release(struct buf *buf) __attribute__((returns_nonnull));

static inline struct slice buf_slice(const struct buf *buf)
{
    return (struct slice){buf->data ? buf->data : "", buf->size};
}
