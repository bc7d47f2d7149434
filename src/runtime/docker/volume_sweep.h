/* Removes the anonymous volumes that have outlasted their containers. A restarting engine leaves such
 * volumes: it removes the containers that its stop has ended, and forgets what they had mounted. */
#pragma once

#include "runtime/docker/engine.h"

struct volume_sweep;

struct volume_sweep *volume_sweep_new(struct engine *engine);
void volume_sweep_follow_engine(struct volume_sweep *sweep);
void volume_sweep_free(struct volume_sweep *sweep);
