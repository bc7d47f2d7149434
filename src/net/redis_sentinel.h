/* Follows which server the sentinels call the master. It asks one of them twice a second, and moves on to the
 * next when that one fails. Only redis.c uses it.
 *
 * A master that was replaced goes on accepting writes, all of which will be lost, until the sentinels get
 * round to telling it. So they are asked even while all seems well. */
#pragma once

#include "net/redis.h"

/* No event is called from inside one of these functions, and none may close the sentinel. */
struct sentinel_events {
    /* A sentinel has answered. `endpoint` is valid during the call. */
    void (*master)(void *context, const struct endpoint *endpoint, bool has_moved);

    /* Each has been tried, and none has answered. The kind is ERROR_UNAVAILABLE unless all refused. */
    void (*failed)(void *context, const struct error *err);
};

struct sentinel;

/* `address` has sentinels, and must outlive the result. */
struct sentinel *sentinel_open(struct net *net, const struct redis_address *address,
                               const struct sentinel_events *events, void *context);

/* Turns to the next sentinel, for the last answer led nowhere. */
void sentinel_distrust(struct sentinel *sentinel);

/* No event follows. Accepts NULL. */
void sentinel_close(struct sentinel *sentinel);
