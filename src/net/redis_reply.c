/* Reading Redis's replies. */
#include "net/redis.h"

/* Redis 6 puts a script's error behind a preamble, so these are looked for anywhere in the text. */
static const char *const passing_errors[] = {
    "BUSY ", "LOADING ",  "MASTERDOWN ", "MISCONF ",   "NOREPLICAS ",           "NOSCRIPT ",
    "OOM ",  "READONLY ", "TRYAGAIN ",   "UNBLOCKED ", "max number of clients",
};

static bool is_passing(const char *message)
{
    for (size_t i = 0; i < ARRAY_SIZE(passing_errors); i++)
        if (strstr(message, passing_errors[i]))
            return true;
    return false;
}

bool redis_check(const redisReply *reply, struct error *err)
{
    if (reply->type != REDIS_REPLY_ERROR)
        return true;

    /* The error for an unknown command quotes its arguments, which may be a password or a payload. */
    const char *quote = strstr(reply->str, ", with args");
    int length = (int)(quote ? (size_t)(quote - reply->str) : reply->len);

    if (length > 0 && reply->str[length - 1] == '.')
        length--;
    return error_set(err, is_passing(reply->str) ? ERROR_UNAVAILABLE : ERROR_SYSTEM, "Redis says: %.*s",
                     length, reply->str);
}

size_t redis_count(const redisReply *array)
{
    return array && array->type == REDIS_REPLY_ARRAY ? array->elements : 0;
}

redisReply *redis_at(const redisReply *array, size_t index)
{
    return index < redis_count(array) ? array->element[index] : NULL;
}

struct slice redis_text(const redisReply *reply)
{
    return reply && reply->str ? (struct slice){reply->str, reply->len} : SLICE("");
}

int64_t redis_number(const redisReply *reply)
{
    return reply && reply->type == REDIS_REPLY_INTEGER ? reply->integer : 0;
}

struct slice redis_field(const redisReply *pairs, struct slice name)
{
    for (size_t end = redis_count(pairs); end >= 2; end -= 2)
        if (slice_equal(redis_text(redis_at(pairs, end - 2)), name))
            return redis_text(redis_at(pairs, end - 1));
    return SLICE("");
}
