/* Removing containers for good, across outages of the engine. */
#pragma once

#include "runtime/docker/engine.h"

struct removal;

/* Zeroed but for `engine`, it is ready for use. */
struct removals {
    struct engine *engine;
    struct removal *list;
};

/* Kills a container and removes it with its anonymous volumes; one that `is_exiting` first gets a moment to
 * go by itself. `settled`, if given, is deferred once the container is gone, or the engine is down; in that
 * case the removal is made up for when it is back. */
void removal_start(struct removals *removals, const char *name, bool is_exiting, struct deferred *settled);

void removals_follow_engine(struct removals *removals);

/* Gives up on what is left. Those containers go when their guests exit, or with any worker's sweep. */
void removals_clear(struct removals *removals);
