/* Looking after an engine, for commands. Each function waits for its answer, on a loop of its own. */
#pragma once

#include "base/error.h"
#include "config/spec.h"
#include "runtime/docker/build_log.h"

struct admin;

/* `host` is as in struct spec. Fails if the engine is down. */
struct admin *admin_open(const char *host, struct error *err);

/* Accepts NULL. */
void admin_close(struct admin *admin);

static inline void admin_close_at(struct admin **admin)
{
    admin_close(*admin);
}

#define AUTO_ADMIN CLEANUP(admin_close_at)

const char *admin_url(const struct admin *admin);

/* Appends the answer's JSON, or nothing if the engine has no such thing. */
bool admin_get(struct admin *admin, const char *path, struct buf *answer, struct error *err);

/* Does for a spec with a recipe what its first call would. `is_new` says whether that took a build. */
bool admin_build(struct admin *admin, const struct spec *spec, build_log_observer *observer, bool *is_new,
                 struct error *err);

/* Adds to `unused` the images that toolq built, that no container uses and that `wanted` does not name. Each
 * is given by its name, or by its id if it has lost that. */
bool admin_find_unused_images(struct admin *admin, const struct strlist *wanted, struct strlist *unused,
                              struct error *err);

/* Never by force. An image that has another name as well only loses this one. */
bool admin_remove_image(struct admin *admin, const char *image, struct error *err);

/* Adds to `ids` toolq's containers that are not running and are that old by the engine's clock, but for those
 * that `spared` names. */
bool admin_find_abandoned(struct admin *admin, double age_seconds, const struct strlist *spared,
                          struct strlist *ids, struct error *err);

/* It is no failure if the container has gone, or been started, in the meantime. */
bool admin_remove_abandoned(struct admin *admin, const char *id, bool *is_removed, struct error *err);
