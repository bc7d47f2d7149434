/* Redis URLs, as redis-py writes them. No message quotes any part of one: where a password was not
 * percent-encoded, any part may be a piece of it. */
#include "config/reader.h"

#include <curl/curl.h>
#include <errno.h>
#include <sys/un.h>
#include <unistd.h>

#define ENCODING_HINT "percent-encode any of @ : / ? # % and space in the password"

enum {
    DEFAULT_PORT = 6379
};

/* Decoded, to free(). NULL if the part is absent or empty; `*broken` is set if it decodes to NUL. */
static char *decode(const char *text, bool *broken)
{
    int length = 0;
    char *decoded = text && *text ? curl_easy_unescape(NULL, text, 0, &length) : NULL;
    char *copy = decoded ? mem_strdup(decoded) : NULL;

    if (decoded && strlen(decoded) != (size_t)length)
        *broken = true;
    curl_free(decoded);
    return copy;
}

/* Still encoded, to free(). NULL if the part is absent. */
static char *get_part(CURLU *url, CURLUPart which)
{
    char *part = NULL;
    char *copy = curl_url_get(url, which, &part, 0) == CURLUE_OK ? mem_strdup(part) : NULL;

    curl_free(part);
    return copy;
}

static char *decode_part(CURLU *url, CURLUPart which, bool *broken)
{
    AUTO_FREE char *part = get_part(url, which);

    return decode(part, broken);
}

/* The parts of a URL, decoded and owned. NULL where absent. */
struct parts {
    char *host, *port, *path, *username, *password, *database, *ca_file, *cert_file, *key_file;
};

static char **query_field(struct parts *parts, const char *name)
{
    const struct {
        const char *name;
        char **field;
    } fields[] = {
        {"db", &parts->database},
        {"username", &parts->username},
        {"password", &parts->password},
        {"ssl_ca_certs", &parts->ca_file},
        {"ssl_certfile", &parts->cert_file},
        {"ssl_keyfile", &parts->key_file},
    };

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        if (strcmp(fields[i].name, name) == 0)
            return fields[i].field;
    return NULL;
}

static bool read_query(struct parts *parts, char *query, bool *broken, const struct node *node,
                       struct error *err)
{
    for (char *value; (value = strsep(&query, "&"));) {
        const char *name = strsep(&value, "=");
        char **field = query_field(parts, name);

        if (!*name)
            continue;
        if (!field)
            return node_fail(node, err,
                             "has an unknown query parameter: use db, username, password, ssl_ca_certs, "
                             "ssl_certfile or ssl_keyfile");
        if (*field)
            return node_fail(node, err, "gives `%s` twice: keep one", name);
        *field = decode(value, broken);
    }
    return true;
}

static void url_free_at(CURLU **url)
{
    curl_url_cleanup(*url);
}

/* `rest` is what follows the scheme. */
static bool split(struct parts *parts, const char *rest, bool is_unix, const struct node *node,
                  struct error *err)
{
    int authority = (int)strcspn(rest, "/?#");
    bool has_host = authority > 0 && rest[authority - 1] != '@';

    if (strchr(rest, '#') || (!is_unix && strchr(rest + authority, '@')))
        return node_fail(node, err, "is not a valid URL: %s", ENCODING_HINT);
    if (has_host == is_unix)
        return node_fail(node, err, "must be like %s",
                         is_unix ? "redis+unix:///run/redis.sock?db=0" : "redis://HOST:6379/0");

    /* libcurl wants a host even where there is none. */
    AUTO_FREE char *text =
        mem_format("redis://%.*s%s%s", authority, rest, is_unix ? "none" : "", rest + authority);
    CLEANUP(url_free_at) CURLU *url = curl_url();
    bool broken = false;

    if (curl_url_set(url, CURLUPART_URL, text, CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS) != CURLUE_OK)
        return node_fail(node, err, "is not a valid URL: check the host and port, and %s", ENCODING_HINT);

    AUTO_FREE char *zone = get_part(url, CURLUPART_ZONEID);
    AUTO_FREE char *query = get_part(url, CURLUPART_QUERY);

    if (zone)
        return node_fail(node, err, "has an IPv6 zone, which is not supported");
    parts->host = get_part(url, CURLUPART_HOST);
    parts->port = get_part(url, CURLUPART_PORT);
    parts->path = decode_part(url, CURLUPART_PATH, &broken);
    parts->username = decode_part(url, CURLUPART_USER, &broken);
    parts->password = decode_part(url, CURLUPART_PASSWORD, &broken);
    return read_query(parts, query, &broken, node, err) &&
           (!broken || node_fail(node, err, "must not hold %%00"));
}

static bool read_database(struct redis_address *address, const char *digits, const struct node *node,
                          struct error *err)
{
    if (!digits)
        return true;
    if (strlen(digits) > 9 || digits[strspn(digits, "0123456789")])
        return node_fail(node, err, "must give the database as a number, as in redis://HOST:6379/0");
    address->database = (int)strtol(digits, NULL, 10);
    return true;
}

static bool read_unix(struct redis_address *address, const struct parts *parts, const struct node *node,
                      struct error *err)
{
    size_t longest = sizeof((struct sockaddr_un){0}.sun_path) - 1;
    size_t length = slice_of(parts->path).size;

    if (length < 2 || length > longest)
        return node_fail(node, err, "needs the path of a socket, of at most %zu bytes", longest);
    address->endpoint.unix_path = mem_strdup(parts->path);
    return read_database(address, parts->database, node, err);
}

static bool read_tcp(struct redis_address *address, const struct parts *parts, const struct node *node,
                     struct error *err)
{
    const char *host = parts->host;
    const char *in_path = parts->path && parts->path[1] ? parts->path + 1 : NULL;

    if (!host || strchr(host, ','))
        return node_fail(node, err, "must name one host");
    address->endpoint.host =
        host[0] == '[' ? mem_format("%.*s", (int)strlen(host) - 2, host + 1) : mem_strdup(host);
    address->endpoint.port = parts->port ? (int)strtol(parts->port, NULL, 10) : DEFAULT_PORT;
    if (address->endpoint.port == 0)
        return node_fail(node, err, "needs a port from 1 to 65535");
    if (in_path && parts->database)
        return node_fail(node, err, "gives the database twice: keep one");
    return read_database(address, in_path ? in_path : parts->database, node, err);
}

static bool check_file(const char *path, const char *parameter, const struct node *node, struct error *err)
{
    return !path || access(path, R_OK) == 0 ||
           node_fail(node, err, "names a file in `%s` that cannot be read: %s", parameter, strerror(errno));
}

static bool check_security(const struct parts *parts, bool tls, const struct node *node, struct error *err)
{
    if (parts->username && !parts->password)
        return node_fail(node, err, "has a user and no password: write USER:PASSWORD@, or :PASSWORD@ alone");
    if (!tls && (parts->ca_file || parts->cert_file || parts->key_file))
        return node_fail(node, err, "names TLS files, so it must begin with rediss://");
    if (parts->key_file && !parts->cert_file)
        return node_fail(node, err, "has `ssl_keyfile`, so it needs `ssl_certfile`");
    return check_file(parts->ca_file, "ssl_ca_certs", node, err) &&
           check_file(parts->cert_file, "ssl_certfile", node, err) &&
           check_file(parts->key_file, "ssl_keyfile", node, err);
}

/* What follows `scheme`, or NULL if the URL has another. */
static const char *after_scheme(const char *url, const char *scheme)
{
    return strncasecmp(url, scheme, strlen(scheme)) == 0 ? url + strlen(scheme) : NULL;
}

bool redis_address_read(struct redis_address *address, const struct node *url, struct error *err)
{
    const char *plain = after_scheme(url->text, "redis://");
    const char *secure = after_scheme(url->text, "rediss://");
    const char *local = after_scheme(url->text, "redis+unix://") ?: after_scheme(url->text, "unix://");
    struct parts parts = {0};

    if (!plain && !secure && !local)
        return node_fail(url, err, "must begin with redis://, rediss://, redis+unix:// or kafka://");

    bool ok = split(&parts, plain ?: secure ?: local, local, url, err) &&
              (local ? read_unix : read_tcp)(address, &parts, url, err) && check_security(&parts, secure, url, err);

    address->username = parts.username;
    address->password = parts.password;
    address->endpoint.tls = secure;
    address->endpoint.ca_file = parts.ca_file;
    address->endpoint.cert_file = parts.cert_file;
    address->endpoint.key_file = parts.key_file;
    free(parts.host);
    free(parts.port);
    free(parts.path);
    free(parts.database);
    return ok;
}

char *redis_address_name(const struct redis_address *address)
{
    const struct endpoint *endpoint = &address->endpoint;

    if (endpoint->unix_path)
        return mem_format("redis+unix://%s?db=%d", endpoint->unix_path, address->database);

    bool is_ipv6 = strchr(endpoint->host, ':');

    return mem_format("%s://%s%s%s:%d/%d", endpoint->tls ? "rediss" : "redis", is_ipv6 ? "[" : "",
                      endpoint->host, is_ipv6 ? "]" : "", endpoint->port, address->database);
}

void redis_address_release(struct redis_address *address)
{
    free((char *)address->endpoint.unix_path);
    free((char *)address->endpoint.host);
    free((char *)address->endpoint.ca_file);
    free((char *)address->endpoint.cert_file);
    free((char *)address->endpoint.key_file);
    free(address->username);
    free(address->password);
}
