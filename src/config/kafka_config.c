/* What only a Kafka queue has: its brokers, its properties, and rules for its names. */
#include "config/reader.h"

#include <librdkafka/rdkafka.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

enum {
    MAX_TOPIC_BYTES = 249
};

/* The properties that toolq's promises rest on, and those that people bring from Java. */
static const struct {
    const char *name;
    const char *advice;
} reserved[] = {
    {"bootstrap.servers", "list the brokers in `url`"},
    {"metadata.broker.list", "list the brokers in `url`"},
    {"group.id", "use the queue's `group`"},
    {"enable.auto.commit", "toolq commits a job once its reply is stored"},
    {"enable.auto.offset.store", "toolq commits a job once its reply is stored"},
    {"delivery.report.only.error", "toolq needs every report"},
    {"enabled_events", "toolq needs every report"},
    {"transactional.id", "toolq does not use transactions"},
    {"group.protocol", "toolq uses the classic protocol"},
    {"sasl.jaas.config", "use `sasl.username` and `sasl.password`"},
    {"ssl.truststore.location", "use `ssl.ca.location`, with a PEM file"},
};

bool config_is_topic_name(struct slice name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!slice_has(SLICE(NAME_CHARACTERS), name.data[i]))
            return false;
    return name.size <= MAX_TOPIC_BYTES && !slice_starts_with(SLICE(".."), name);
}

static bool check_topic(const char *name, const char *key, const struct node *queue, struct error *err)
{
    return config_is_topic_name(slice_of(name)) ||
           node_fail(node_member(queue, key), err,
                     "cannot be a topic's name: use up to %d letters, digits, `.`, `_` and `-`",
                     MAX_TOPIC_BYTES);
}

/* `acks` has several names. */
static bool awaits_broker(const rd_kafka_conf_t *conf)
{
    char acks[16];
    size_t size = sizeof(acks);

    return rd_kafka_conf_get(conf, "request.required.acks", acks, &size) != RD_KAFKA_CONF_OK ||
           strcmp(acks, "0") != 0;
}

/* librdkafka's complaint can quote the value, which may be a secret. */
static bool check_property(rd_kafka_conf_t *conf, const struct node *property, struct error *err)
{
    char reason[512];

    for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
        if (strcmp(property->key, reserved[i].name) == 0)
            return node_fail(property, err, "cannot be set: %s", reserved[i].advice);
    if (strcmp(property->key, "partition.assignment.strategy") == 0 && strstr(property->text, "cooperative"))
        return node_fail(property, err, "cannot be cooperative: use `range` or `roundrobin`");

    rd_kafka_conf_res_t outcome =
        rd_kafka_conf_set(conf, property->key, property->text, reason, sizeof(reason));

    if (outcome == RD_KAFKA_CONF_UNKNOWN)
        return node_fail(property, err, "is not a property of librdkafka %s", rd_kafka_version_str());
    if (outcome != RD_KAFKA_CONF_OK)
        return node_fail(property, err, "has a value that librdkafka %s does not take",
                         rd_kafka_version_str());
    return awaits_broker(conf) ||
           node_fail(property, err, "cannot be 0: toolq must know that a reply is stored");
}

static bool check_properties(const struct node *properties, struct error *err)
{
    if (properties && !node_expect(properties, JSON_OBJECT, err))
        return false;

    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    bool ok = true;

    NODE_FOREACH(property, properties)
        ok = ok && (property->type == JSON_NULL || check_property(conf, property, err));
    rd_kafka_conf_destroy(conf);
    return ok;
}

static bool read_brokers(struct queue_config *queue, const struct node *url, struct error *err)
{
    const char *list = url->text + strlen(KAFKA_SCHEME);
    size_t length = strspn(list, NAME_CHARACTERS ":,[]");

    if (strchr(list, '@'))
        return node_fail(url, err, "holds a login: give `sasl.username` and `sasl.password` in `properties`");
    if (strspn(list, ":,") >= length || (list[length] && strcmp(list + length, "/") != 0))
        return node_fail(url, err,
                         "must be kafka://HOST:PORT, with commas between brokers and nothing after them");
    queue->bootstrap_servers = mem_format("%.*s", (int)length, list);
    queue->name = mem_format(KAFKA_SCHEME "%s", queue->bootstrap_servers);
    return true;
}

bool kafka_config_read(struct queue_config *queue, const struct node *node, struct error *err)
{
    return read_brokers(queue, node_member(node, "url"), err) &&
           check_topic(queue->requests, "requests", node, err) &&
           check_topic(queue->replies, "replies", node, err) && check_topic(queue->dead, "dead", node, err) &&
           check_properties(node_member(node, "properties"), err);
}
