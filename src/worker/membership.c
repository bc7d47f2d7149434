/* The worker as a member of its pool: its store, and who gets what comes from there. */
#include "worker/worker_private.h"

#include "base/clock.h"
#include "base/json.h"
#include "worker/inbox.h"

#include <inttypes.h>

static void on_message(void *context, const struct store_message *message)
{
    struct worker *worker = context;
    struct slice head;
    struct error err;

    if (!json_parse(message->head, &head, &err) || head.size != message->head.size || !worker->inbox)
        return;
    inbox_receive(worker->inbox, message);
    errands_receive(worker, message);
}

static void on_caught_up(void *context)
{
    struct worker *worker = context;

    if (worker->store->refusal.kind)
        worker_fail(worker, &worker->store->refusal);
    worker_changed(worker);
}

static void on_rejoined(void *context)
{
    sessions_restore(context);
    idempotency_renew(context, clock_now_us(), true);
}

static void on_broadcast(void *context, const struct store_message *message)
{
    cancels_receive(context, message);
}

static void on_store_closed(void *context)
{
    struct worker *worker = context;

    worker->store = NULL;
    worker_changed(worker);
}

/* Workers that share a Kafka and no Redis have no store: one in memory would give each its own idea of
 * things. */
void membership_open(struct worker *worker, struct net *net)
{
    static const struct store_events events = {on_message, on_broadcast, on_caught_up, on_rejoined,
                                               on_store_closed};
    const struct config *config = worker->config;

    if (worker->role == WORKER_SERVICE && config->store.redis)
        worker->store = redis_store_open(net, &config->store, worker->name);
    else if (worker->role == WORKER_EMBEDDED || config->queue_count == 0)
        worker->store = memory_store_open(worker->loop);
    else
        return;
    worker->store->events = &events;
    worker->store->context = worker;
    if (!worker->store->is_shared)
        return;
    worker->inbox = inbox_open(worker->loop, worker->store);
    worker_add_queue(worker, worker->inbox);
}

bool worker_has_store(const struct worker *worker, const char *feature, struct error *err)
{
    return worker->store || error_set(err, ERROR_FORBIDDEN,
                                      "%s needs a Redis that the workers share, and this one has only Kafka: "
                                      "set `store_url`, or leave it out",
                                      feature);
}

char *worker_name_claim(struct worker *worker)
{
    return mem_format("%s %" PRId64, worker->store->address, ++worker->claim_count);
}
