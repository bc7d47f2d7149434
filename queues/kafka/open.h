/* The two halves of a queue on Kafka. docs/kafka.md describes what they keep there. */
#pragma once

#include "queues/client.h"
#include "queues/queue.h"

struct queue *kafka_queue_open(struct net *net, const struct queue_config *config, const char *worker,
                               struct error *err);

struct client *kafka_client_open(struct net *net, const struct queue_config *config, struct error *err);
