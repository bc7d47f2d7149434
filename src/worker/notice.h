/* A notice is a request that asks for a finished result to be POSTed. It is how the broker, and not a worker,
 * keeps a result until its receiver has it. Workers seal notices, so that someone who can only write to the
 * queue cannot have text of their own signed. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* One that was read owns its strings, and its `result` points into the envelope. */
struct notice {
    char *id; /* for `webhook-id` */
    char *url;
    int64_t finished_wall_us;
    struct slice result;
};

/* Whether an envelope claims to be a notice. */
bool notice_is(struct slice envelope);

void notice_write(struct buf *envelope, const struct notice *notice, struct slice key);

/* Fails with ERROR_FORBIDDEN, unless it was sealed with this key. Call notice_free() either way. */
bool notice_read(struct notice *notice, struct slice envelope, struct slice key, struct error *err);
void notice_free(struct notice *notice);
