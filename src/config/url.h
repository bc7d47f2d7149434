/* A URL taken apart, by libcurl. */
#pragma once

#include "base/memory.h"

#include <curl/curl.h>
#include <stdbool.h>

/* The parts are owned, still percent-encoded, and NULL where absent. */
struct url {
    char *scheme;
    char *user;
    char *password;
    char *host;    /* as in a URL, where an IPv6 address has brackets */
    char *address; /* the host without them */
    char *zone;
    int port; /* or else the scheme's usual one; negative if libcurl knows none */
    char *path;
    char *decoded_path; /* NULL too if it would hold a control character */
    char *query;
};

#define AUTO_URL CLEANUP(url_free)

/* `flags` are those of curl_url_set(). A valid URL has a scheme and a path, which may be an implied slash.
 * Free the URL either way. */
bool url_parse(struct url *url, const char *text, unsigned flags);
void url_free(struct url *url);

bool url_is_https(const struct url *url);

/* Whether it is http:// or https://, with a host. */
bool url_is_web(const struct url *url);
