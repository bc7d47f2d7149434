/* Where a command's calls go. */
#pragma once

#include "queues/client.h"
#include "worker/embedded.h"

/* A client of the first queue, or of a worker in this process if there is none. */
static inline struct client *connect_to_workers(struct net *net, const struct config *config,
                                                struct error *err)
{
    return config->queue_count > 0 ? client_open(net, &config->queues[0], err)
                                   : embedded_client_open(net, config);
}
