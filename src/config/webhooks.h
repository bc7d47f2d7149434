/* The `webhooks` settings, and the check of a URL against them. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strlist.h"

/* What was checked is what is connected to: the text is not parsed a second time. */
struct webhook_url {
    bool tls;
    char *host; /* without brackets */
    int port;
    char *path;      /* normalised, with its query */
    size_t receiver; /* the index of the first entry of `allow` that it is under */
};

struct webhook_config {
    struct strlist allow;
    struct webhook_url *prefixes; /* `allow`, parsed */
    struct buf key;               /* `secret`, decoded */
    char *ca_file;
    double timeout_seconds;
    double retry_seconds;
    int64_t max_waiting;
};

/* Fails with ERROR_FORBIDDEN, quoting nothing of `text`. Call webhook_url_free() either way. */
bool webhook_url_check(const struct webhook_config *config, const char *text, struct webhook_url *url,
                       struct error *err);
void webhook_url_free(struct webhook_url *url);
