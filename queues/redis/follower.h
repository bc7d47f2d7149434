/* Reads a stream from its start. Unless others read it too, it trims what it has read. */
#pragma once

#include "net/redis.h"
#include "queues/redis/names.h"

/* Its owner embeds it, and sets the members up to `last_read`. */
struct follower {
    struct redis *redis; /* a connection for this alone, since a read blocks it; NULL to stop */
    const char *stream;

    /* Gets an entry's names and values. */
    void (*entry)(struct follower *follower, const redisReply *fields);

    /* Set for a stream that others read too. Called whenever a read finds nothing more. */
    void (*reached_end)(struct follower *follower);

    struct entry_id last_read; /* that of the entry, during `entry` */
    bool is_at_end;
    size_t read_count;
    size_t untrimmed_bytes;
};

/* Call this whenever the connection comes up. */
void follower_resume(struct follower *follower);
