/* What the workers of a pool share: values that expire, and a way to reach each other. It is in a Redis, or
 * in the memory of a worker that is alone.
 *
 * Requests are done in order and once, across lost connections. One that cannot be done for half a minute
 * fails. No event or callback is called from inside one of these functions, and each may call any of them. */
#pragma once

#include "config/config.h"
#include "net/net.h"

struct store;
struct store_request;

enum {
    STORE_BROADCASTS_KEPT = 100000, /* the latest, until a week after the last */
    STORE_POSTS_READ = 1000,
};

/* Someone's interest in the outcome of a request. Its owner embeds it. */
struct store_wait {
    /* `value` is valid during the call, and empty if there is none or `err` is set. */
    void (*done)(struct store_wait *wait, struct slice value, const struct error *err);
    struct store_request *request; /* the store's; NULL unless one is under way */
};

/* A change to a key, made only if it holds `expected`, or `replacement` already. Empty stands for absent. */
struct store_swap {
    struct slice key;
    struct slice expected;
    struct slice replacement;
    int64_t ttl_ms;
    bool or_absent; /* make it too if the key has no value */
    bool restores;  /* it answers `rejoined`, and so does not wait for the other workers to be back */
};

struct store_message {
    struct slice from;    /* set by the store */
    int64_t sent_wall_us; /* likewise, and no earlier than it was sent */
    bool is_old;          /* likewise: a broadcast from when this worker was not listening */
    struct slice topic;
    struct slice head; /* not for a broadcast */
    struct slice body;
};

struct store_events {
    /* The slices are valid during the call. */
    void (*message)(void *context, const struct store_message *message);

    /* Likewise. Those that were kept come first, while `is_catching_up`; then comes `caught_up`. */
    void (*broadcast)(void *context, const struct store_message *message);
    void (*caught_up)(void *context);

    /* The store may have lost its data, or others may have taken this worker for dead. */
    void (*rejoined)(void *context);

    void (*closed)(void *context);
};

struct store_ops {
    /* Takes the request over, and ends it with store_request_end(). */
    void (*submit)(struct store *store, struct store_request *request);

    /* Gives what is under way a moment, leaves the pool and calls `closed`, after which the store is gone. */
    void (*close)(struct store *store);

    /* Replaces this worker's post, a line of text for anyone to read. It holds until the worker leaves, or
     * for the store's `life_seconds`. One that cannot be stored now is dropped. NULL unless the store is
     * shared. */
    void (*post)(struct store *store, struct slice line);
};

struct store {
    const struct store_ops *ops;
    const char *address; /* of this worker, and of no other before or after it */
    bool is_shared;
    bool is_connected;    /* one that is shared took this worker's last sign of life */
    bool is_catching_up;  /* until it has read the old broadcasts, or failed to */
    struct error refusal; /* by then, set if the failure is one that waiting will not mend */

    /* Set by the owner before the loop next turns. */
    const struct store_events *events;
    void *context;
};

struct store *memory_store_open(struct loop *loop);

/* Starts to connect. `config` must outlive the store. `worker` is this worker's name; or NULL for a
 * command, which is no member of the pool, hears only `closed`, and does not wait for a store that is away.
 */
struct store *redis_store_open(struct net *net, const struct store_config *config, const char *worker);

/* Each of these copies its arguments. `wait` may be NULL, and must not be waiting already. */

/* Gives the value that the key has afterwards. */
void store_swap(struct store *store, const struct store_swap *swap, struct store_wait *wait);

/* Each gives an empty value if that worker is gone. */
void store_find_worker(struct store *store, struct slice address, struct store_wait *wait);
void store_send(struct store *store, struct slice address, const struct store_message *message,
                struct store_wait *wait);

/* May arrive twice. */
void store_broadcast(struct store *store, const struct store_message *message, struct store_wait *wait);

/* Gives the posts that hold, one to a line. */
void store_read_posts(struct store *store, struct store_wait *wait);

/* The request goes on, but `done` is not called. Harmless if none is under way. */
void store_forget(struct store_wait *wait);
