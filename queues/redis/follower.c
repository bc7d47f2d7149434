#include "queues/redis/follower.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    BLOCK_MS = 1000,
    READ_BYTES = 1024 * 1024, /* what a read aims at, and how much is read between trims */
    MOST_AT_ONCE = 256,
    ID_TEXT_SIZE = 42,
};

static void add_id(struct redis *redis, uint64_t ms, uint64_t sequence)
{
    char text[ID_TEXT_SIZE];

    snprintf(text, sizeof(text), "%" PRIu64 "-%" PRIu64, ms, sequence);
    redis_add_text(redis, text);
}

static void trim(struct follower *follower)
{
    follower->untrimmed_bytes = 0;
    redis_command(follower->redis, "XTRIM", 3, NULL, NULL);
    redis_add_text(follower->redis, follower->stream);
    redis_add_text(follower->redis, "MINID");
    add_id(follower->redis, follower->last_read.ms, follower->last_read.sequence + 1);
}

static void on_read(void *context, redisReply *reply)
{
    struct follower *follower = context;
    const redisReply *entries = redis_at(redis_at(reply, 0), 1);
    size_t count = redis_count(entries);
    size_t bytes = 0;
    struct error err;

    if (!redis_check(reply, &err)) {
        redis_drop(follower->redis, &err);
        return;
    }
    for (size_t i = 0; i < count && follower->redis; i++) {
        const redisReply *entry = redis_at(entries, i);
        const redisReply *fields = redis_at(entry, 1);

        follower->last_read = entry_id_parse(redis_text(redis_at(entry, 0)));
        for (size_t field = 0; field < redis_count(fields); field++)
            bytes += redis_text(redis_at(fields, field)).size;
        follower->entry(follower, fields);
    }
    if (!follower->redis)
        return;
    if (count > 0)
        follower->read_count = MIN(1 + READ_BYTES / (1 + bytes / count), MOST_AT_ONCE);
    follower->untrimmed_bytes += bytes;
    follower->is_at_end |= count == 0;
    if (follower->reached_end && count == 0)
        follower->reached_end(follower);
    else if (follower->reached_end)
        follower->untrimmed_bytes = 0;
    else if (follower->untrimmed_bytes >= READ_BYTES || (follower->untrimmed_bytes > 0 && count == 0))
        trim(follower);
    follower_resume(follower);
}

void follower_resume(struct follower *follower)
{
    struct redis *redis = follower->redis;
    bool blocks = follower->is_at_end || !follower->reached_end;

    redis_command(redis, "XREAD", blocks ? 7 : 5, on_read, follower);
    redis_add_text(redis, "COUNT");
    redis_add_number(redis, (int64_t)MAX(follower->read_count, 1));
    if (blocks) {
        redis_add_text(redis, "BLOCK");
        redis_add_number(redis, BLOCK_MS);
    }
    redis_add_text(redis, "STREAMS");
    redis_add_text(redis, follower->stream);
    add_id(redis, follower->last_read.ms, follower->last_read.sequence);
}
