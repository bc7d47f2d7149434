/* A queue's dead letters, for commands. Everything here blocks, and gives up on a broker that is silent. */
#pragma once

#include "config/config.h"

/* A slice is empty if the letter lacks that part. */
struct dead_letter {
    struct slice position; /* the broker's name for it */
    struct slice job_id;
    struct slice envelope;
    struct slice reply_to;
    struct slice result;
    int64_t wall_us; /* 0 if unknown */
};

enum dead_action {
    DEAD_LIST,
    DEAD_RETRY, /* becomes a new request, in one step with its removal */
    DEAD_DROP,
};

struct dead_walk {
    enum dead_action action;

    /* Whether the action is for this letter, which is valid during the call. Ignored for DEAD_LIST. */
    bool (*choose)(struct dead_walk *walk, const struct dead_letter *letter);

    bool is_stopped; /* `choose` may set this */
    int64_t done;    /* grows by the letters that the broker has confirmed as retried or dropped */
};

/* Goes through the letters that are there when it starts, oldest first, holding only a few at a time. */
bool dead_walk(const struct queue_config *queue, struct dead_walk *walk, struct error *err);

bool redis_dead_walk(const struct queue_config *queue, struct dead_walk *walk, struct error *err);
bool kafka_dead_walk(const struct queue_config *queue, struct dead_walk *walk, struct error *err);
