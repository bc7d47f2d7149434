/* A connection to Redis for commands that ask one thing at a time. It blocks, on a loop of its own, and is of
 * no more use once it has been lost. */
#pragma once

#include "net/redis.h"

struct redis_line;

/* `address` must outlive the line. */
struct redis_line *redis_line_open(const struct redis_address *address, struct error *err);

/* Accepts NULL. */
void redis_line_close(struct redis_line *line);

static inline void redis_line_close_at(struct redis_line **line)
{
    redis_line_close(*line);
}

#define AUTO_REDIS_LINE CLEANUP(redis_line_close_at)

/* `words` ends with NULL. The reply lasts until the next command. One that is an error gives NULL, with
 * Redis's own words in `err`. */
const redisReply *redis_line_ask(struct redis_line *line, const char *const *words, struct error *err);

#define REDIS_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

bool redis_line_is_up(const struct redis_line *line);
