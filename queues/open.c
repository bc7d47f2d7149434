/* Picks the kind of queue or client by the configured broker. */
#include "queues/http/open.h"
#include "queues/dead.h"
#include "queues/kafka/open.h"
#include "queues/redis/open.h"

static const struct {
    typeof(queue_open) *open_queue;
    typeof(client_open) *open_client;
    typeof(dead_walk) *walk_dead;
} brokers[] = {
    [BROKER_REDIS] = {redis_queue_open, redis_client_open, redis_dead_walk},
    [BROKER_KAFKA] = {kafka_queue_open, kafka_client_open, kafka_dead_walk},
    [BROKER_HTTP] = {.open_client = http_client_open}, /* never among the `queues` that a worker serves */
};

struct queue *queue_open(struct net *net, const struct queue_config *config, const char *worker,
                         struct error *err)
{
    return brokers[config->broker].open_queue(net, config, worker, err);
}

struct client *client_open(struct net *net, const struct queue_config *config, struct error *err)
{
    return brokers[config->broker].open_client(net, config, err);
}

bool dead_walk(const struct queue_config *queue, struct dead_walk *walk, struct error *err)
{
    return brokers[queue->broker].walk_dead(queue, walk, err);
}
