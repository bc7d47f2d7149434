#include "config/reader.h"
#include "config/spec_types.h"

#define FIELD(kind, field) SETTING(struct queue_config, #field, kind, field)

#define COMMON_SETTINGS(prefix)                                                                              \
    {.name = "url"}, {FIELD(text, requests), .fallback = "\"" prefix "requests\""},                          \
        {FIELD(text, replies), .fallback = "\"" prefix "replies\""},                                         \
        {FIELD(text, dead), .fallback = "\"" prefix "dead\""},                                               \
        {FIELD(text, group), .fallback = "\"toolq\""},                                                       \
    {                                                                                                        \
        FIELD(integer, weight), .fallback = "1", .lowest = 1, .highest = MAX_COUNT                           \
    }

static const struct setting redis_table[] = {
    COMMON_SETTINGS("toolq:"),
    {FIELD(seconds, lease_seconds), .fallback = "30", .lowest = 0.1, .highest = 86400},
    {FIELD(seconds, reply_ttl_seconds), .fallback = "86400", .lowest = 0.1, .highest = MAX_SECONDS},
    {0},
};

static const struct setting kafka_table[] = {
    COMMON_SETTINGS("toolq."),
    {FIELD(env, properties)},
    {FIELD(integer, partitions), .fallback = "32", .lowest = 1, .highest = 100000},
    {0},
};

static const struct setting *const tables[] = {[BROKER_REDIS] = redis_table, [BROKER_KAFKA] = kafka_table};

static bool check_keys_fit_broker(enum broker broker, const struct node *queue, struct error *err)
{
    bool is_kafka = broker == BROKER_KAFKA;

    NODE_FOREACH(member, queue)
        if (!settings_find(tables[broker], member->key) &&
            settings_find(is_kafka ? redis_table : kafka_table, member->key))
            return node_fail(member, err, "is only for a %s queue: remove it", is_kafka ? "Redis" : "Kafka");
    return true;
}

static bool read_queue(struct queue_config *queue, const struct node *node, struct error *err)
{
    const struct node *url = node_member(node, "url");

    if (url && !node_expect(url, JSON_STRING, err))
        return false;
    if (url && strncasecmp(url->text, KAFKA_SCHEME, strlen(KAFKA_SCHEME)) == 0)
        queue->broker = BROKER_KAFKA;
    if (!check_keys_fit_broker(queue->broker, node, err) ||
        !settings_read(tables[queue->broker], node, queue, err))
        return false;
    if (!url)
        return node_fail(node, err, "needs a `url`, like redis://127.0.0.1:6379/0 or kafka://127.0.0.1:9092");
    if (queue->broker == BROKER_KAFKA)
        return kafka_config_read(queue, node, err);
    if (!redis_address_read(&queue->redis, url, err))
        return false;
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

        queue->drain_seconds = config->drain_seconds;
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
    settings_write(tables[queue->broker], queue, SECRETS_HIDDEN, out);
    buf_append_byte(out, '}');
}

void queue_config_release(struct queue_config *queue)
{
    if (queue->broker != BROKER_HTTP)
        settings_release(tables[queue->broker], queue);
    free((char *)queue->http.host);
    free((char *)queue->http.ca_file);
    free(queue->run_path);
    free(queue->token);
    redis_address_release(&queue->redis);
    free(queue->bootstrap_servers);
    free(queue->name);
}
