/* The process that keeps a session's lasting interpreter (python/resident.py), outside of any slot.
 *
 * It starts the interpreter as a keeper would start a call. To each keeper that knocks it then plays a zygote
 * whose child is that interpreter, so pipes, limits and killing stay the keeper's. The difference is that it
 * reports the child as reaped once the call's code has ended. */
#pragma once

#include "guest/server.h"

/* In a new child of the router's. `caller` is the first knock. Exits when the interpreter has ended, with a
 * status other than 0 if that may have left processes. */
_Noreturn void steward_run(struct server *server, int caller);
