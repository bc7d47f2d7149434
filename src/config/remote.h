/* Where a `qworker` rule sends its calls. The options are those of ai-parrot's QworkerToolExecutor. */
#pragma once

#include "config/config.h"

struct remote {
    struct queue_config queue;       /* for client_open() */
    char *place;                     /* its URL and stream, without credentials */
    char identity[DIGEST_TEXT_SIZE]; /* equal for remotes that can share a client */
    double max_wait_seconds;         /* for a result, beyond the call's timeout; 0 for no limit */

    /* The other options, as given */
    enum broker transport;
    char *endpoint;
    char *api_token;
    char *redis_url;
    bool verify_ssl;
};

/* Says where a queue's requests are, without credentials. To free(). */
char *queue_config_place(const struct queue_config *queue);
