/* The objects that a worker makes in a cluster, as JSON. No I/O. None holds an envelope or the spec's `env`.
 */
#pragma once

#include "runtime/runtime.h"

#define LABEL_NETWORK "toolq.network"
#define LABEL_OWNER "toolq.owner"

#define CONTAINER_TOOL "tool"
#define CONTAINER_LINK "link"

/* Whose an object is. */
struct ownership {
    const char *worker;
    const char *owner;     /* a name that is this runtime's alone, to watch by */
    const char *lease;     /* the name of the Job, and of its ConfigMap */
    const char *lease_uid; /* not needed for the Job itself */
};

/* A Job that runs no pod, and is deleted `seconds` after its start with all that it owns. */
void manifest_write_lease(struct buf *out, const struct ownership *ownership, const struct spec *spec,
                          int64_t seconds);

/* The ConfigMap that holds the usher. */
void manifest_write_usher(struct buf *out, const struct ownership *ownership);

void manifest_write_pod(struct buf *out, const struct ownership *ownership, const char *name,
                        const struct spec *spec, const char *rule);

/* The object that manifest_write_pod() puts in `labels`. */
void manifest_write_labels(struct buf *out, const struct ownership *ownership, const struct spec *spec,
                           const char *rule);
