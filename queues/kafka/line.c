#include "queues/kafka/line.h"

#include "base/clock.h"

enum {
    TRY_MS = 250,
    DOWN_MS = 2000, /* of patience with brokers that have all refused the connection */
};

/* Leaves the last complaint in `err`. Returns how long it is still worth waiting. */
static int64_t read_complaints(rd_kafka_t *rk, int64_t patience_ms, struct error *err)
{
    rd_kafka_queue_t *inbox = rd_kafka_queue_get_main(rk);

    for (rd_kafka_event_t *event; (event = rd_kafka_queue_poll(inbox, 0)); rd_kafka_event_destroy(event)) {
        rd_kafka_resp_err_t code = rd_kafka_event_error(event);

        if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
            patience_ms = MIN(patience_ms, DOWN_MS);
        else if (code)
            error_set(err, kafka_is_refusal(code) ? ERROR_SYSTEM : ERROR_UNAVAILABLE, "%s",
                      rd_kafka_event_error_string(event));
    }
    rd_kafka_queue_destroy(inbox);
    return patience_ms;
}

static bool reach(rd_kafka_t *rk, struct error *err)
{
    int64_t start_us = clock_now_us();
    int64_t patience_ms = KAFKA_LINE_PATIENCE_MS;
    const struct rd_kafka_metadata *metadata;

    error_set(err, ERROR_UNAVAILABLE, "no broker answers");
    for (int try_ms = TRY_MS; rd_kafka_metadata(rk, 0, NULL, &metadata, try_ms); try_ms += TRY_MS) {
        patience_ms = read_complaints(rk, patience_ms, err);
        if (err->kind == ERROR_SYSTEM || clock_now_us() - start_us > patience_ms * US_PER_MS)
            return false;
    }
    rd_kafka_metadata_destroy(metadata);
    return true;
}

rd_kafka_t *kafka_line_open(rd_kafka_type_t type, const struct queue_config *config,
                            const struct kafka_setting *settings, struct error *err)
{
    rd_kafka_t *rk = kafka_make(type, config, settings, RD_KAFKA_EVENT_ERROR, err);

    if (!rk || reach(rk, err))
        return rk;
    kafka_destroy(rk);
    return NULL;
}

static struct topic_shape shape_of(const struct rd_kafka_metadata *metadata)
{
    const struct rd_kafka_metadata_topic *topic = metadata->topics;
    struct topic_shape shape = {topic->partition_cnt, metadata->broker_cnt, metadata->broker_cnt,
                                metadata->broker_cnt > 0 ? metadata->brokers->id : 0};

    for (int i = 0; i < topic->partition_cnt; i++) {
        shape.fewest_replicas = MIN(shape.fewest_replicas, topic->partitions[i].replica_cnt);
        shape.leader = topic->partitions[i].leader;
    }
    return shape;
}

bool kafka_line_find_topic(rd_kafka_t *rk, const char *name, struct topic_shape *shape, struct error *err)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(rk, name, NULL);
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t code = topic ? rd_kafka_metadata(rk, 0, topic, &metadata, KAFKA_LINE_PATIENCE_MS)
                                     : RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;

    *shape = (struct topic_shape){0};
    if (!code) {
        if (metadata->topic_cnt == 1) {
            code = metadata->topics->err;
            *shape = shape_of(metadata);
        }
        rd_kafka_metadata_destroy(metadata);
    }
    if (topic)
        rd_kafka_topic_destroy(topic);
    return !code || code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
           error_set(err, ERROR_SYSTEM, "cannot use the topic `%s`: %s", name, rd_kafka_err2str(code));
}
