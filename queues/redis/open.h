/* The two halves of a queue on Redis Streams. docs/redis.md describes what they keep there. */
#pragma once

#include "queues/client.h"
#include "queues/queue.h"

struct queue *redis_queue_open(struct net *net, const struct queue_config *config, const char *worker,
                               struct error *err);

struct client *redis_client_open(struct net *net, const struct queue_config *config, struct error *err);
