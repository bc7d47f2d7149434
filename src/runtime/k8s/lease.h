/* What takes a dead worker's pods away. They belong to a Job that runs nothing, and whose deadline the worker
 * keeps putting off. When it stops doing so the Job fails and is deleted, and the cluster collects all that
 * it owned. A lease lasts while a pod holds it, so an idle worker has nothing in the cluster. */
#pragma once

#include "runtime/k8s/api.h"
#include "runtime/k8s/manifest.h"

enum lease_state {
    LEASE_PENDING,
    LEASE_HELD, /* the Job and the usher's ConfigMap are there */
    LEASE_LOST, /* see `failure` */
};

struct lease {
    struct ownership ownership;
    enum lease_state state;
    struct error failure;
    unsigned holders;

    struct api *api;
    struct api_call call;
    struct timer *renewal;
    char *name, *uid;
    int64_t seconds;
    int64_t asked_at_us;
    loop_callback *changed;
    void *context;
};

/* `whose` gives the worker and the owner, and `spec` the duration. `changed` is called when `state` has. */
struct lease *lease_open(struct api *api, struct ownership whose, const struct spec *spec,
                         loop_callback *changed, void *context);

/* Stops renewing. The Job is then left to expire, unless it is deleted by its name. */
void lease_close(struct lease *lease);
