/* The head of the response to a request that was written straight to a stream, to upgrade it. No I/O. */
#pragma once

#include "base/buf.h"

enum {
    HTTP_HEAD_INCOMPLETE = 0,
    HTTP_HEAD_BROKEN = -1,
};

/* Moves bytes from the front of `input` to `head` until that is whole, and then returns its status. */
int http_head_take(struct buf *head, struct slice *input);
