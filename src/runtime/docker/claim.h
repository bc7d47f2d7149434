/* A lock that the users of one engine share. It is a container with an agreed name that waits for the end of
 * its input, so the engine releases it when its holder dies. */
#pragma once

#include "runtime/docker/attach.h"
#include "runtime/docker/engine.h"

enum claim_outcome {
    CLAIM_HELD,
    CLAIM_BUSY,   /* someone else holds it */
    CLAIM_FAILED, /* it must still be released */
    CLAIM_RELEASED,
};

/* Zeroed but for `engine` and `done`, it is ready for use. Embed it in its owner. */
struct claim {
    struct engine *engine;

    /* `err` is set for CLAIM_FAILED. Never called from inside a claim function. */
    void (*done)(struct claim *claim, enum claim_outcome outcome, const struct error *err);

    char *id; /* of the container, while there is one to release */
    struct http_exchange *request;
    struct stream *stream;
    struct attach_parser parser;
};

/* `image` is any that has /bin/sh. */
void claim_take(struct claim *claim, const char *name, const char *image);

/* Only while `id` is set. */
void claim_release(struct claim *claim);

/* Lets go in any state, and leaves the container to the engine or the next sweep. No event follows. */
void claim_abandon(struct claim *claim);
