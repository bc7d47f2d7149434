/* The worker: takes requests from queues, runs each in a sandbox, and settles it with a result. */
#pragma once

#include "config/config.h"
#include "net/net.h"
#include "queues/queue.h"

struct worker;

struct worker_events {
    /* Every queue is connected, and every engine has been tried. May be NULL. */
    void (*ready)(void *context);

    /* The worker is gone. `failure` is set if a queue forced it to stop. */
    void (*stopped)(void *context, const struct error *failure);
};

enum worker_role {
    WORKER_SERVICE,  /* keeps spares, and waits out an engine that is down */
    WORKER_EMBEDDED, /* runs one command's calls: starts only what they need, and fails them with no engine */
};

/* HOSTNAME-PID, to free(). */
char *worker_make_name(void);

/* `config` and `name` must outlive the worker. Whatever happens next, end it with worker_drain(). */
struct worker *worker_new(struct net *net, const struct config *config, const char *name,
                          enum worker_role role, const struct worker_events *events, void *context);

/* Contacts the engines of all rules, and starts their spares. */
bool worker_prepare(struct worker *worker, struct error *err);

/* Routes the jobs that are taken from now on by another policy. If that fails, the old one stays. */
bool worker_reload(struct worker *worker, struct policy *policy, struct error *err);

/* The worker takes the queue over, and closes it when it stops. */
void worker_add_queue(struct worker *worker, struct queue *queue);

struct worker_health {
    const char *state; /* "starting", "serving" or "draining" */
    bool takes_calls;  /* it would run one now, from a queue that works */
    bool is_stranded;  /* it has no engine or far pool to run any */
    size_t engines_up;
    size_t engines_down;
    size_t brokers_down;
    bool store_is_down;
};

struct worker_health worker_health(const struct worker *worker);

/* Whether it has started, has all its brokers, can run calls, and is not draining. */
bool worker_is_ready(const struct worker *worker);

/* Stops taking, hands back what has not started, and gives running calls that long to finish. `stopped`
 * follows. A later call can shorten the time. */
void worker_drain(struct worker *worker, double seconds);
