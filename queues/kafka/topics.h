/* Finding, making and removing topics. */
#pragma once

#include "base/error.h"

#include <librdkafka/rdkafka.h>

/* A name, to free(), for a caller's own reply topic. The caller deletes it, and no worker makes it again. */
char *topic_temporary_name(const char *replies);
bool topic_is_temporary(const char *name, const char *replies);

/* Starts to look the topic up, if it is new to `rk`. Producing to it would leave that for up to a second. */
void topic_introduce(rd_kafka_t *rk, const char *name);

/* The rest block for up to a few seconds: run them through kafka_offload(). */

/* Fails with ERROR_UNAVAILABLE if it is worth trying again, and otherwise with ERROR_SYSTEM. */
bool topic_find(rd_kafka_t *rk, const char *name, struct error *err);

/* 0 if the topic is missing or cannot be used, and negative if no broker answered. */
int topic_count_partitions(rd_kafka_t *rk, const char *name);

/* Makes the topic unless it is there, and waits until it can be used. Fails likewise. */
bool topic_ensure(rd_kafka_t *rk, const char *name, int partitions, struct error *err);

/* Does its best. */
void topic_delete(rd_kafka_t *rk, const char *name);
