#include "config/reader.h"

#define FIELD(kind, field) SETTING(struct queue_config, #field, kind, field)

static const struct setting queue_table[] = {
    {.name = "url"},
    {FIELD(text, requests), .fallback = "\"toolq:requests\""},
    {FIELD(text, replies), .fallback = "\"toolq:replies\""},
    {FIELD(text, dead), .fallback = "\"toolq:dead\""},
    {FIELD(text, group), .fallback = "\"toolq\""},
    {FIELD(integer, weight), .fallback = "1", .lowest = 1, .highest = MAX_COUNT},
    {FIELD(seconds, lease_seconds), .fallback = "30", .lowest = 0.1, .highest = 86400},
    {FIELD(seconds, reply_ttl_seconds), .fallback = "86400", .lowest = 0.1, .highest = MAX_SECONDS},
    {"properties", .unsupported = true},
    {"partitions", .unsupported = true},
    {0},
};

static bool read_queue(struct queue_config *queue, const struct node *node, struct error *err)
{
    const struct node *url = node_member(node, "url");

    if (url && !node_expect(url, JSON_STRING, err))
        return false;
    if (url && slice_starts_with(slice_of(url->text), SLICE("kafka://")))
        return node_fail(url, err, "is a kafka:// URL, which is not supported by this version of toolq");
    if (!settings_read(queue_table, node, queue, err))
        return false;
    if (!url)
        return node_fail(node, err, "needs a `url`, like redis://127.0.0.1:6379/0");
    if (!redis_address_read(&queue->redis, url, err))
        return false;
    queue->broker = BROKER_REDIS;
    queue->name = redis_address_name(&queue->redis);
    return true;
}

/* A caller's `reply_to` may be any name that begins with `replies`, so nothing else may have such a name. */
static bool check_outside_replies(const char *stream, const char *role, const struct queue_config *replier,
                                  const struct node *node, struct error *err)
{
    return !slice_starts_with(slice_of(stream), slice_of(replier->replies)) ||
           node_fail(node, err,
                     "would let replies into the `%s` stream `%s`, whose name begins with the `replies` name "
                     "`%s`: rename one",
                     role, stream, replier->replies);
}

/* Checks that nothing that `writer` writes lands where `other` keeps requests or dead letters. */
static bool check_writes(const struct queue_config *writer, const struct queue_config *other,
                         const struct node *node, struct error *err)
{
    if (strcmp(writer->dead, other->requests) == 0)
        return node_fail(node, err, "would use `%s` as both `dead` and `requests`: rename one", writer->dead);
    return check_outside_replies(other->requests, "requests", writer, node, err) &&
           check_outside_replies(other->dead, "dead", writer, node, err);
}

static bool check_against_earlier(const struct queue_config *queues, size_t index, const struct node *node,
                                  struct error *err)
{
    const struct queue_config *queue = &queues[index];

    for (size_t i = 0; i < index; i++) {
        if (strcasecmp(queues[i].name, queue->name) != 0)
            continue;
        if (strcmp(queues[i].requests, queue->requests) == 0)
            return node_fail(node, err, "has the same server and `requests` as `queues[%zu]`: remove one", i);
        if (!check_writes(queue, &queues[i], node, err) || !check_writes(&queues[i], queue, node, err))
            return false;
    }
    return true;
}

bool queue_configs_read(struct config *config, const struct node *node, struct error *err)
{
    if (node && !node_expect(node, JSON_ARRAY, err))
        return false;
    if (node_count(node) > 0)
        config->queues = mem_alloc(node_count(node) * sizeof(*config->queues));
    NODE_FOREACH(item, node) {
        size_t index = config->queue_count++;
        struct queue_config *queue = &config->queues[index];

        if (!read_queue(queue, item, err) || !check_writes(queue, queue, item, err) ||
            !check_against_earlier(config->queues, index, item, err))
            return false;
    }
    return true;
}

void queue_config_describe(const struct queue_config *queue, struct buf *out)
{
    buf_append_byte(out, '{');
    json_put_text(out, "url", queue->name);
    settings_write(queue_table, queue, SECRETS_HIDDEN, out);
    buf_append_byte(out, '}');
}

void queue_config_release(struct queue_config *queue)
{
    settings_release(queue_table, queue);
    redis_address_release(&queue->redis);
    free(queue->name);
}
