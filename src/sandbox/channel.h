/* The worker's end of the conversation with one guest: slots, credit and deadlines. */
#pragma once

#include "runtime/runtime.h"
#include "sandbox/call.h"

enum {
    CHANNEL_MAX_PINGS = 64 /* at once */
};

struct channel;

/* The owner may call channel_close() from `failed`, but not from the others. */
struct channel_events {
    void (*ready)(void *context);

    /* Exactly once for each call that was placed, unless the channel fails or is closed first. */
    void (*vacated)(void *context, bool was_ping);

    /* A call has fallen asleep, or has woken or ended. */
    void (*dozed)(void *context, bool asleep);

    /* The guest must get no more calls. */
    void (*spoiled)(void *context);

    /* The guest did not start, or died. Kinds are as for a container. The owner must close the channel. */
    void (*failed)(void *context, const struct error *err);

    /* The only event after channel_close(): the container is destroyed, and the channel is gone. */
    void (*closed)(void *context);
};

/* Starts a container for `spec`, which must outlive the channel. */
struct channel *channel_open(struct loop *loop, struct runtime *runtime, const struct spec *spec,
                             const char *rule, const struct channel_events *events, void *context);

/* Gives the call a slot, of which there must be a free one, and tells it so. */
void channel_place(struct channel *channel, struct call *call);

/* Keeps the guest from taking silence for a dead worker. Call it every few seconds at least. */
void channel_keep_alive(struct channel *channel, int64_t now_us);

/* When the last background process ended: 0 if there has been none, and INT64_MAX while one runs. */
int64_t channel_background_end_us(const struct channel *channel);

/* Destroys the container. Calls that are still there end, with `reason` as their loss. */
void channel_close(struct channel *channel, const struct error *reason);

/* A call may be placed while fewer than this many are, pings aside. */
size_t channel_slot_count(const struct spec *spec, bool for_urgent_call);
