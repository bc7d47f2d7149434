/* Spares containers their upload, which is a fifth of what a start costs.
 *
 * While containers are being started in quick succession, one more runs that never gets a call. The others
 * mount the guest and /etc/hosts from its volume, by the volume's path on the engine's host. It is an
 * ordinary container of ours, so it and its volume go when the worker does. */
#pragma once

#include "base/loop.h"
#include "config/spec.h"

struct depot;
struct docker;

struct depot *depot_new(struct docker *docker);
void depot_free(struct depot *depot);

/* Notes that a container is about to be created. Returns the directory on the engine's host for it to mount,
 * valid until the loop turns, or NULL if it must upload. */
const char *depot_directory(struct depot *depot, const struct spec *spec, const char *rule);

/* The engine refused a container that mounted from the depot. Containers upload again, for a while. */
void depot_distrust(struct depot *depot);
