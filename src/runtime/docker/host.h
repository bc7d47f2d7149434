/* Where an engine listens, worked out as the docker command does. */
#pragma once

#include "base/strlist.h"
#include "net/stream.h"

struct host {
    char *url;
    struct endpoint endpoint; /* its strings belong to `strings` */
    struct strlist strings;
};

/* `url` is unix://PATH or tcp://HOST[:PORT], which uses TLS if DOCKER_TLS_VERIFY is set, with the files in
 * DOCKER_CERT_PATH. NULL stands for the user's Docker context, and with none for the default socket. Call
 * host_free() even after a failure. */
bool host_parse(struct host *host, const char *url, struct error *err);
void host_free(struct host *host);
