/* The Docker runtime: what its parts share. Private to this folder. */
#pragma once

#include "runtime/docker/depot.h"
#include "runtime/docker/engine.h"
#include "runtime/docker/image.h"
#include "runtime/docker/removal.h"
#include "runtime/docker/shortcut.h"
#include "runtime/docker/upload.h"

struct docker {
    struct runtime runtime;
    struct loop *loop;
    const char *worker;
    struct engine engine;
    struct images images;
    struct uploads uploads;
    struct shortcuts shortcuts;
    struct removals removals;
    struct sweep *sweep;
    struct volume_sweep *volume_sweep;
    struct depot *depot;
    struct docker_container *containers;
    struct strlist warnings; /* the engine's, that have been logged */
    struct deferred announce;
};

/* The operations of struct runtime_ops. */
struct container *docker_container_start(struct runtime *runtime, const struct spec *spec, const char *rule,
                                         const struct container_events *events, void *context);
void docker_container_write(struct container *base, struct slice bytes);
void docker_container_destroy(struct container *base);

/* Destroys a container without waiting, and with no event. */
void docker_container_discard(struct container *base);

bool docker_containers_need_depot(const struct docker *docker);

/* Fails the containers that were waiting for the engine. Those that are running carry on while they can. */
void docker_containers_lose_engine(struct docker *docker);

bool docker_has_container(void *context, const char *id);
