/* A keeper runs calls one at a time, and answers for every process that they start. It must be a subreaper or
 * PID 1, with SIGCHLD blocked. */
#pragma once

#include "guest/guest.h"
#include "guest/link.h"
#include "guest/server.h"

struct wiper;

/* Serves calls until the link closes. `signals` is a signalfd for SIGCHLD, and `wiper` is NULL unless the
 * guest is clean. It leaves no process behind, but its memory is left for exit to free. */
void keeper_run(const struct guest *guest, unsigned slot, struct link *link, int signals,
                struct server *server, struct wiper *wiper);
