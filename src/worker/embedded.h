/* A worker inside a command's own process, behind the same interface as a broker's client. */
#pragma once

#include "queues/client.h"

/* `config` must outlive the client. Closing it kills the calls that still run. */
struct client *embedded_client_open(struct net *net, const struct config *config);
