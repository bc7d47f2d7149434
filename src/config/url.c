#include "config/url.h"

#include <string.h>

static char *copy_part(CURLU *parsed, CURLUPart which, unsigned flags)
{
    char *part = NULL;
    char *copy = curl_url_get(parsed, which, &part, flags) == CURLUE_OK ? mem_strdup(part) : NULL;

    curl_free(part);
    return copy;
}

static char *without_brackets(const char *host)
{
    return host[0] == '[' ? mem_format("%.*s", (int)strlen(host) - 2, host + 1) : mem_strdup(host);
}

static void copy_parts(struct url *url, CURLU *parsed)
{
    AUTO_FREE char *port = copy_part(parsed, CURLUPART_PORT, CURLU_DEFAULT_PORT);

    url->scheme = copy_part(parsed, CURLUPART_SCHEME, 0);
    url->user = copy_part(parsed, CURLUPART_USER, 0);
    url->password = copy_part(parsed, CURLUPART_PASSWORD, 0);
    url->host = copy_part(parsed, CURLUPART_HOST, 0);
    url->address = url->host ? without_brackets(url->host) : NULL;
    url->zone = copy_part(parsed, CURLUPART_ZONEID, 0);
    url->port = port ? (int)strtol(port, NULL, 10) : -1;
    url->path = copy_part(parsed, CURLUPART_PATH, 0);
    url->decoded_path = copy_part(parsed, CURLUPART_PATH, CURLU_URLDECODE);
    url->query = copy_part(parsed, CURLUPART_QUERY, 0);
}

bool url_parse(struct url *url, const char *text, unsigned flags)
{
    CURLU *parsed = curl_url();

    *url = (struct url){0};
    if (curl_url_set(parsed, CURLUPART_URL, text, flags) == CURLUE_OK)
        copy_parts(url, parsed);
    curl_url_cleanup(parsed);
    return url->scheme && url->path;
}

void url_free(struct url *url)
{
    free(url->scheme);
    free(url->user);
    free(url->password);
    free(url->host);
    free(url->address);
    free(url->zone);
    free(url->path);
    free(url->decoded_path);
    free(url->query);
}

bool url_is_https(const struct url *url)
{
    return strcmp(url->scheme, "https") == 0;
}

bool url_is_web(const struct url *url)
{
    return url->host && (url_is_https(url) || strcmp(url->scheme, "http") == 0);
}
