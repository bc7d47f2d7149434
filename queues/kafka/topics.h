/* Making and removing topics. These block for up to a few seconds: run them through kafka_offload(). */
#pragma once

#include "base/error.h"

#include <librdkafka/rdkafka.h>

/* Makes the topic unless it is there, and waits until it can be used. Fails with ERROR_UNAVAILABLE if it is
 * worth trying again, and otherwise with ERROR_SYSTEM. */
bool topic_ensure(rd_kafka_t *rk, const char *name, int partitions, struct error *err);

/* Does its best. */
void topic_delete(rd_kafka_t *rk, const char *name);
