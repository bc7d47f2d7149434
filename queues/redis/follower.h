/* Reads a stream that has no other reader, from its start, and trims what it has read. */
#pragma once

#include "net/redis.h"
#include "queues/redis/names.h"

/* Its owner embeds it, and sets the first three members. */
struct follower {
    struct redis *redis; /* a connection for this alone, since a read blocks it; NULL to stop */
    const char *stream;

    /* Gets an entry's names and values. */
    void (*entry)(struct follower *follower, const redisReply *fields);

    struct entry_id last_read;
    size_t read_count;
    size_t untrimmed_bytes;
};

/* Call this whenever the connection comes up. */
void follower_resume(struct follower *follower);
