/* Makes a new container's workspace its user's, before the container starts. The engine fills a new volume
 * from the image, owners and all, and creates a missing source as root. The container will have no capability
 * to change that, so a helper does: a container that shares its volumes, and runs only the guest's chores.
 *
 *     create -> upload -> start -> wait -> read its complaint, if it failed -> remove */
#pragma once

#include "runtime/docker/container.h"

/* Ends in container_start_if_prepared(), at once if there is nothing to hand over, or fails the container. */
void handover_begin(struct docker_container *container);

/* Has the helper removed, if there is one. */
void handover_end(struct docker_container *container);
