/* The `k8s` runtime, as its parts see it: one namespace of one cluster. */
#pragma once

#include "runtime/k8s/lease.h"

struct pod;

struct cluster {
    struct runtime runtime; /* it is up while the watch on its pods is open */
    struct loop *loop;
    struct api api;
    const char *worker;
    char *owner;
    struct pod *pods;    /* a hash table, by name */
    struct lease *lease; /* the one that new pods join, or NULL */

    struct api_watch pod_watch;
    struct timer *retry;
    uint64_t retry_ms;
    struct deferred tell;
    struct deferred review; /* has each pod look at what it waits for */

    /* The namespace's NetworkPolicies are followed from the first offline pod on. */
    struct api_watch policy_watch;
    struct api_call policy_list;
    bool wants_policies;
    struct buf policies;         /* empty until they are known */
    struct error policy_failure; /* why they cannot be, or of kind ERROR_NONE */
};

/* Reports that a request got no useful answer. The cluster is down until a new watch opens. */
void cluster_lost(struct cluster *cluster, const struct error *cause);

/* Pods are reviewed when `policies` or `policy_failure` has changed. */
void cluster_follow_policies(struct cluster *cluster);

/* Each pod holds a lease. The last to let go must delete the Job, and is told so by `true`. */
struct lease *cluster_hold_lease(struct cluster *cluster, const struct spec *spec);
bool cluster_drop_lease(struct cluster *cluster, struct lease *lease);
