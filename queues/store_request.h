/* A request to a store, as its implementations see it. */
#pragma once

#include "queues/store.h"

/* A worker is alive while this key, followed by its address, has a value. */
#define STORE_WORKER_KEY "worker:"

enum store_verb {
    STORE_SWAP,
    STORE_SEND,
    STORE_BROADCAST,
    STORE_READ_POSTS,
};

struct store_request {
    enum store_verb verb;
    union {
        struct store_swap swap;
        struct {
            struct slice address;
            struct store_message message;
        };
    };
    struct store_wait *wait;

    /* The implementation's */
    int64_t number;
    int64_t submitted_at_us;
    struct store_request *prev, *next;

    char bytes[]; /* what the slices point to */
};

/* Frees the request, and tells whoever waits for it. */
void store_request_end(struct store_request *request, struct slice value, const struct error *err);
