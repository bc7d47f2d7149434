/* A librdkafka handle for commands that block, and have no loop. */
#pragma once

#include "queues/kafka/handle.h"

enum {
    KAFKA_LINE_PATIENCE_MS = 15000
};

/* Waits for a broker to answer. `settings` are as for kafka_open(). A producer gets no delivery reports. */
rd_kafka_t *kafka_line_open(rd_kafka_type_t type, const struct queue_config *config,
                            const struct kafka_setting *settings, struct error *err);

static inline void kafka_line_close_at(rd_kafka_t **rk)
{
    if (*rk)
        kafka_destroy(*rk);
}

#define AUTO_KAFKA_LINE CLEANUP(kafka_line_close_at)

struct topic_shape {
    int partitions; /* 0 if there is no such topic */
    int fewest_replicas;
    int brokers;
    int leader; /* of one of its partitions; of a missing topic, any broker */
};

bool kafka_line_find_topic(rd_kafka_t *rk, const char *name, struct topic_shape *shape, struct error *err);
