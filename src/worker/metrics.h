/* A worker's metrics, as docs/monitoring.md lists them. Labels come from the configuration, never from a
 * call.
 */
#pragma once

#include "net/http_server.h"
#include "worker/exposition.h"

/* Appends them all, as EXPOSITION_CONTENT_TYPE. `server` is the worker's listener. */
void metrics_write(struct buf *out, const struct worker *worker, const struct http_server *server);
