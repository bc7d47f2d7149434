/* The two halves of POST /run. docs/http.md describes what passes between them. */
#pragma once

#include "queues/client.h"
#include "queues/queue.h"

/* Adds the route to `server`, which must outlive the queue, as must `config`. Closing the queue drains it. */
struct queue *http_queue_open(struct loop *loop, struct http_server *server,
                              const struct http_config *config);

struct client *http_client_open(struct net *net, const struct queue_config *config, struct error *err);

/* The names of the server-sent events. */
#define EVENT_OUTPUT "output"
#define EVENT_RESULT "result"
