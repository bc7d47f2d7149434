/* Checks of a Kafka queue. They write nothing, and so cannot show the right to. */
#include "cli/doctor/doctor.h"

#include "queues/kafka/line.h"

#define FIX_PERMISSIONS "grant the user what docs/kafka.md lists under TLS and logins"

enum {
    DAY_MS = 86400000
};

/* A string to free(), which is empty if the broker does not tell. */
static char *setting(rd_kafka_t *rk, rd_kafka_ResourceType_t type, const char *owner, const char *name)
{
    rd_kafka_ConfigResource_t *resource = rd_kafka_ConfigResource_new(type, owner);
    rd_kafka_queue_t *answers = rd_kafka_queue_new(rk);
    const char *value = NULL;
    size_t count = 0;

    rd_kafka_DescribeConfigs(rk, &resource, 1, NULL, answers);

    rd_kafka_event_t *answer = rd_kafka_queue_poll(answers, KAFKA_LINE_PATIENCE_MS);
    const rd_kafka_ConfigResource_t **described =
        answer && !rd_kafka_event_error(answer) ? rd_kafka_DescribeConfigs_result_resources(answer, &count)
                                                : NULL;
    const rd_kafka_ConfigEntry_t **entries =
        count > 0 ? rd_kafka_ConfigResource_configs(*described, &count) : NULL;

    for (size_t i = 0; i < count; i++)
        if (strcmp(rd_kafka_ConfigEntry_name(entries[i]), name) == 0)
            value = rd_kafka_ConfigEntry_value(entries[i]);

    char *copy = mem_strdup(value ?: "");

    rd_kafka_event_destroy(answer);
    rd_kafka_queue_destroy(answers);
    rd_kafka_ConfigResource_destroy(resource);
    return copy;
}

static void check_retention(struct doctor *doctor, rd_kafka_t *rk, const char *topic)
{
    AUTO_FREE char *cleanup = setting(rk, RD_KAFKA_RESOURCE_TOPIC, topic, "cleanup.policy");
    AUTO_FREE char *time = setting(rk, RD_KAFKA_RESOURCE_TOPIC, topic, "retention.ms");
    AUTO_FREE char *size = setting(rk, RD_KAFKA_RESOURCE_TOPIC, topic, "retention.bytes");
    long long kept_ms = strtoll(time, NULL, 10);

    if (!*time)
        report_warning(doctor, "retention",
                       "grant the user DescribeConfigs on it, or see yourself that it outlasts any backlog",
                       "Kafka does not tell the settings of `%s`", topic);
    else if (strstr(cleanup, "compact"))
        report_failure(doctor, "retention", "set its `cleanup.policy` to `delete`",
                       "`%s` is compacted, which deletes requests that share a key", topic);
    else if ((kept_ms >= 0 && kept_ms < DAY_MS) || strtoll(size, NULL, 10) >= 0)
        report_warning(doctor, "retention", "raise them above any backlog",
                       "`%s` deletes requests, run or not, by `retention.ms` %s and `retention.bytes` %s",
                       topic, time, size);
    else
        report_ok(doctor, "retention", "`%s` has `retention.ms` %s", topic, time);
}

static struct topic_shape check_topic(struct doctor *doctor, rd_kafka_t *rk, const char *name)
{
    struct topic_shape shape;
    struct error err;

    if (!kafka_line_find_topic(rk, name, &shape, &err))
        report_failure(doctor, "topic", FIX_PERMISSIONS, "%s", err.message);
    else if (shape.partitions == 0)
        report_warning(doctor, "topic", "start a worker that may create topics, or create it yourself",
                       "`%s` does not exist yet", name);
    else if (shape.fewest_replicas < 2)
        report_warning(doctor, "topic", "give it a replication factor of 3, on as many brokers",
                       "`%s` has no second copy, so a lost disk or a power cut loses its messages", name);
    else
        report_ok(doctor, "topic", "`%s` has %d partitions, in %d copies", name, shape.partitions,
                  shape.fewest_replicas);
    return shape;
}

static void check_group(struct doctor *doctor, rd_kafka_t *rk, const struct queue_config *queue)
{
    rd_kafka_topic_partition_list_t *places = rd_kafka_topic_partition_list_new(1);

    rd_kafka_topic_partition_list_add(places, queue->requests, 0);

    rd_kafka_resp_err_t code = rd_kafka_committed(rk, places, KAFKA_LINE_PATIENCE_MS);

    if (code)
        report_failure(doctor, "group",
                       FIX_PERMISSIONS ", and see that there are `offsets.topic.replication.factor` brokers",
                       "cannot read the offsets of `%s`: %s", queue->group, rd_kafka_err2str(code));
    else
        report_ok(doctor, "group", "the offsets of `%s` can be read", queue->group);
    rd_kafka_topic_partition_list_destroy(places);
}

static bool has_property(const struct queue_config *queue, const char *beginning)
{
    for (size_t i = 0; i < queue->properties.count; i++)
        if (strncasecmp(queue->properties.items[i], beginning, strlen(beginning)) == 0)
            return true;
    return false;
}

static bool logs_in(const struct queue_config *queue)
{
    return has_property(queue, "security.protocol=sasl") ||
           (has_property(queue, "security.protocol=ssl") &&
            (has_property(queue, "ssl.certificate") || has_property(queue, "ssl.keystore.location")));
}

/* `listeners` is NAME://HOST:PORT, with commas between. No host means every interface. */
static bool listens_only_on_loopback(rd_kafka_t *rk, struct topic_shape shape)
{
    AUTO_FREE char *broker = mem_format("%d", shape.leader);
    AUTO_FREE char *listeners = setting(rk, RD_KAFKA_RESOURCE_BROKER, broker, "listeners");
    char *rest = listeners;

    for (const char *listener; (listener = strsep(&rest, ","));)
        if (!strstr(listener, "://") || !host_is_loopback(strstr(listener, "://") + strlen("://")))
            return false;
    return shape.brokers == 1;
}

void check_kafka_queue(struct doctor *doctor, const struct queue_config *queue)
{
    const struct kafka_setting settings[] = {{"group.id", queue->group}, {0}};
    struct error err;
    AUTO_KAFKA_LINE rd_kafka_t *rk = kafka_line_open(RD_KAFKA_CONSUMER, queue, settings, &err);

    if (!rk) {
        report_failure(doctor, "connection",
                       err.kind == ERROR_UNAVAILABLE
                           ? "start Kafka, or correct the URL and `security.protocol`"
                           : "correct the `sasl.` and `ssl.` settings in `properties`",
                       "%s", err.message);
        return;
    }
    report_ok(doctor, "connection", "a broker answers librdkafka %s", rd_kafka_version_str());

    struct topic_shape shape = check_topic(doctor, rk, queue->requests);

    check_topic(doctor, rk, queue->replies);
    check_topic(doctor, rk, queue->dead);
    if (shape.partitions > 0) {
        check_retention(doctor, rk, queue->requests);
        check_group(doctor, rk, queue);
    }
    if (logs_in(queue)) {
        report_ok(doctor, "login", "toolq logs in; other listeners of the brokers were not tried");
        return;
    }
    report_ok(doctor, "login",
              "it needs no password, which is safe only where no sandbox or stranger can reach it");
    doors_add(doctor, (struct door){
                          .name = doctor->subject,
                          .has_port = true,
                          .is_loopback_only = listens_only_on_loopback(rk, shape),
                          .lock = "have Kafka ask for SASL or client certificates",
                      });
}
