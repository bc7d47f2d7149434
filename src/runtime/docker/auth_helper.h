/* One run of a Docker credential helper: `PROGRAM get`, with a registry's name as its input. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"

struct auth_helper;

/* `answer` is what the helper printed, or empty if it has no login for the registry. `err` quotes nothing
 * of it. The helper is freed afterwards, and must not be cancelled. */
typedef void auth_helper_callback(void *context, struct slice answer, const struct error *err);

/* `program` is looked for on PATH. */
struct auth_helper *auth_helper_start(struct loop *loop, const char *program, const char *server,
                                      auth_helper_callback *done, void *context, struct error *err);

/* Kills and frees a helper that is not done. Accepts NULL. */
void auth_helper_cancel(struct auth_helper *helper);
