/* One sandbox's pod, from its creation to its deletion. */
#pragma once

#include "runtime/k8s/cluster.h"

/* As in struct runtime_ops. */
struct container *pod_start(struct runtime *runtime, const struct spec *spec, const char *rule,
                            const struct container_events *events, void *context);
void pod_write(struct container *container, struct slice bytes);
void pod_destroy(struct container *container);

/* Takes the news of a pod with the cluster's `owner` label. One that is no sandbox's any more is deleted. */
void pods_observe(struct cluster *cluster, struct slice object, bool is_deleted);

/* Takes a struct cluster whose state, policies or leases have changed. */
void pods_review(void *context);

/* Frees those that are only being deleted. */
void pods_discard(struct cluster *cluster);
