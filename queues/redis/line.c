#include "queues/redis/line.h"

enum {
    PATIENCE_MS = 10000
};

struct redis_line {
    struct loop *loop;
    struct net *net;
    struct redis *redis; /* NULL once it is lost */
    struct error loss;
    redisReply *reply;
};

static void wake(void *context)
{
    loop_stop(((struct redis_line *)context)->loop);
}

static void on_down(void *context, const struct error *err)
{
    struct redis_line *line = context;

    line->loss = *err;
    redis_close(line->redis);
    line->redis = NULL;
    wake(line);
}

/* Takes over the reply's content, and leaves its owner an empty shell to free. */
static void on_reply(void *context, redisReply *reply)
{
    struct redis_line *line = context;

    line->reply = mem_alloc(sizeof(*reply));
    *line->reply = *reply;
    *reply = (redisReply){.type = REDIS_REPLY_NIL};
    wake(line);
}

static bool connect_line(struct redis_line *line, const struct redis_address *address, struct error *err)
{
    static const struct redis_events events = {.up = wake, .down = on_down, .recovered = wake};
    const struct redis_options options = {
        .address = address, .patience_ms = PATIENCE_MS, .longest_backoff_ms = PATIENCE_MS};

    line->redis = redis_open(line->net, &options, &events, line);
    while (line->redis && !redis_is_up(line->redis))
        loop_run(line->loop);
    *err = line->loss;
    return line->redis;
}

struct redis_line *redis_line_open(const struct redis_address *address, struct error *err)
{
    struct redis_line *line = mem_alloc(sizeof(*line));

    line->loop = loop_new(err);
    line->net = line->loop ? net_new(line->loop, err) : NULL;
    if (line->net && connect_line(line, address, err))
        return line;
    redis_line_close(line);
    return NULL;
}

void redis_line_close(struct redis_line *line)
{
    if (!line)
        return;
    freeReplyObject(line->reply);
    redis_close(line->redis);
    net_free(line->net);
    if (line->loop)
        loop_free(line->loop);
    free(line);
}

bool redis_line_is_up(const struct redis_line *line)
{
    return line->redis && redis_is_up(line->redis);
}

const redisReply *redis_line_ask(struct redis_line *line, const char *const *words, struct error *err)
{
    size_t count = 0;

    while (words[count + 1])
        count++;
    if (redis_line_is_up(line)) {
        redis_command(line->redis, words[0], count, on_reply, line);
        for (size_t i = 1; i <= count; i++)
            redis_add_text(line->redis, words[i]);
    }
    freeReplyObject(line->reply);
    line->reply = NULL;
    while (line->redis && !line->reply)
        loop_run(line->loop);
    if (!line->reply)
        *err = line->loss;
    return line->reply && redis_check(line->reply, err) ? line->reply : NULL;
}
