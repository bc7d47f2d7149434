/* A sandbox that is kept for one session: nobody else gets it, it gives way to no one, and it is never
 * replaced. */
#pragma once

#include "sandbox/pool.h"

struct workspace;

/* The sandbox died, or was idle for `session_ttl_seconds`. The owner must close the workspace, and may do so
 * from here. */
typedef void workspace_lost(void *context, const struct error *err);

/* Fails with ERROR_NO_CAPACITY. A few containers are kept for calls that have no session. */
bool workspace_has_room(struct pool *pool, const struct rule *rule, struct error *err);

/* `name` is unique to the session, and safe in a path. The sandbox comes with the first call. */
struct workspace *workspace_open(struct pool *pool, const struct rule *rule, const char *name,
                                 workspace_lost *lost, void *context, struct error *err);

/* As pool_request(). */
void workspace_request(struct workspace *workspace, struct ticket *ticket, struct call *call);

/* Whether it has had a sandbox, and so may hold something. */
bool workspace_is_used(const struct workspace *workspace);

/* Destroys the sandbox. Calls end, whether in line or placed, with `reason` as their loss. */
void workspace_close(struct workspace *workspace, const struct error *reason);
