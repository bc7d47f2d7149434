/* The caller's side of a queue: send requests, and receive their replies on a destination of its own.
 *
 * No event is called from inside an operation. Any event may call operations, close() included. */
#pragma once

#include "config/config.h"
#include "net/net.h"

struct client;

struct client_events {
    /* Requests sent from now on have their replies heard. */
    void (*ready)(void *context);

    /* A final result: never `pending`, live output or a repeat. The slices are valid during the call. A job
     * can still be answered more than once: keep the first. */
    void (*reply)(void *context, struct slice job_id, struct slice result);

    /* The broker refused, or stayed out of reach for too long. The owner should close the client. */
    void (*failed)(void *context, const struct error *err);

    void (*closed)(void *context);

    /* A request may have run, and its reply cannot come. If this is NULL, `reply` brings `worker_lost`. */
    void (*lost)(void *context, struct slice job_id, const struct error *cause);

    /* An event of a request that has `stream`, as it came: see wire/output.h. It must not abandon() that
     * request. May be NULL. */
    void (*output)(void *context, struct slice job_id, struct slice event);
};

struct client_ops {
    /* Copies its arguments. Requests of one turn of the loop go out together. */
    void (*send)(struct client *client, struct slice job_id, struct slice envelope);

    /* Removes what the client made at the broker and calls `closed`, after which the client is gone. */
    void (*close)(struct client *client);

    /* The rest may be NULL, except that a client that can forward has the first two. */

    /* False during an outage that the client is riding out, when requests would only pile up in it. */
    bool (*is_up)(const struct client *client);

    /* Drops a request, if the far side cannot have accepted it, and returns whether it did. */
    bool (*recall)(struct client *client, struct slice job_id);

    /* Tells the far side that nobody waits for a request that has left. NULL if there is no way to. */
    void (*abandon)(struct client *client, struct slice job_id);
};

struct client {
    const struct client_ops *ops;

    /* Set by the owner before the loop next turns. */
    const struct client_events *events;
    void *context;
};

static inline void client_tell_output(const struct client *client, struct slice job_id, struct slice event)
{
    if (client->events->output)
        client->events->output(client->context, job_id, event);
}

/* Starts to connect. `config` must outlive the client. */
struct client *client_open(struct net *net, const struct queue_config *config, struct error *err);
