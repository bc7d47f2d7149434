/* Removes the containers of workers that died between creating and starting them: the only ones that the
 * engine does not remove by itself. Its regular request also notices an engine that has gone away. */
#pragma once

#include "runtime/docker/engine.h"

struct sweep;

/* Says whether a container is in this worker's hands. */
typedef bool sweep_filter(void *context, const char *id);

struct sweep *sweep_new(struct engine *engine, sweep_filter *is_ours, void *context);
void sweep_follow_engine(struct sweep *sweep);
void sweep_disable(struct sweep *sweep);
void sweep_free(struct sweep *sweep);

/* To GET toolq's containers that are not running; to free(). */
char *sweep_list_path(void);

/* To DELETE one with its anonymous volumes; to free(). One that has been started after all is spared. */
char *sweep_removal_path(const char *id);
