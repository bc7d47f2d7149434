/* `store_url` and `store_prefix`. */
#include "config/reader.h"

/* A worker that has been silent for its queue's lease, or this long, is taken for dead. */
#define LONGEST_LIFE_SECONDS 15.0

static const struct queue_config *first_redis_queue(const struct config *config)
{
    for (size_t i = 0; i < config->queue_count; i++)
        if (config->queues[i].broker == BROKER_REDIS)
            return &config->queues[i];
    return NULL;
}

bool store_config_read(struct config *config, const struct node *url, struct error *err)
{
    struct store_config *store = &config->store;
    const struct queue_config *queue = first_redis_queue(config);

    if (url && !(node_expect(url, JSON_STRING, err) && redis_address_read(&store->own_address, url, err)))
        return false;
    store->redis = url ? &store->own_address : queue ? &queue->redis : NULL;
    store->name = store->redis ? redis_address_name(store->redis) : NULL;
    store->life_seconds = queue ? MIN(queue->lease_seconds, LONGEST_LIFE_SECONDS) : LONGEST_LIFE_SECONDS;
    return true;
}

void store_config_release(struct store_config *store)
{
    redis_address_release(&store->own_address);
    free(store->name);
}
