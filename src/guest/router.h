/* The router passes each call's frames to and from a keeper process. Keepers are made when first needed, and
 * serve call after call. They share a user with tool code, which can therefore kill them: the router then
 * kills what the keeper leaves, and ends its call. */
#pragma once

#include "guest/guest.h"
#include "guest/link.h"
#include "guest/server.h"

/* Says HELLO, and serves until the link closes or TERM is read from the signalfd `signals`. Leaves no process
 * behind. */
bool router_run(const struct guest *guest, struct link *link, int signals, struct server *server,
                struct error *err);
