/* A guest in someone else's container, which `container_id` names. Nothing here stops or removes that.
 *
 *     inspect -> upload -> exec the guest -> unlink its program -> ... -> close the attach
 *
 * The guest does the rest when its input closes, and so also when the worker is killed. */
#pragma once

#include "runtime/docker/container.h"

void visit_begin(struct docker_container *container);

/* Removes the uploaded program, or logs why not, and then calls `next`. */
void visit_tidy(struct docker_container *container, container_action *next);

/* Takes what the guest says while `is_held`, and passes it on once the program has been removed. */
void visit_hold(struct docker_container *container, struct slice bytes);

/* Says why the guest's attach has closed. */
void visit_explain_exit(struct docker_container *container, struct error *err);
