/* The login for an image's registry, found as the docker command finds it. The engine keeps none, so each
 * pull looks afresh and sends what it finds. */
#pragma once

#include "base/loop.h"

struct auth;

/* Calls `done` once, never from inside this function; it may free the lookup. A lookup does not fail, since
 * a public image needs no login: what went wrong is logged, and kept for auth_explain(). */
struct auth *auth_find(struct loop *loop, const char *image, loop_callback *done, void *context);

/* The request header that carries the login, to free(); or NULL if there is none. It is a secret. */
char *auth_header(const struct auth *auth);

/* If `failure` is a registry's demand for a login, puts the cause and the way out before its message, and
 * returns true. */
bool auth_explain(const struct auth *auth, struct error *failure);

/* Ends the lookup if it is not done. Accepts NULL. */
void auth_free(struct auth *auth);
