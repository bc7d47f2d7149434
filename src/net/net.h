/* libcurl on the event loop. Streams and HTTP requests are made through one of these. */
#pragma once

#include "base/loop.h"

struct net;

struct net *net_new(struct loop *loop, struct error *err);

/* Every stream and request must have been closed. Accepts NULL. */
void net_free(struct net *net);

struct loop *net_loop(struct net *net);

/* Makes room for that many more connections to stay open between requests; or fewer, if it is negative. */
void net_keep_connections(struct net *net, long change);
