/* Redis URLs, as redis-py writes them. No message quotes any part of one: where a password was not
 * percent-encoded, any part may be a piece of it. */
#include "config/reader.h"
#include "config/url.h"

#include <errno.h>
#include <sys/un.h>
#include <unistd.h>

#define ENCODING_HINT "percent-encode any of @ : / ? # % and space in the password"

enum {
    DEFAULT_PORT = 6379,
    DEFAULT_SENTINEL_PORT = 26379,
};

enum form {
    FORM_TCP,
    FORM_UNIX,
    FORM_SENTINEL,
};

static const struct scheme {
    const char *prefix;
    enum form form;
    bool tls;
} schemes[] = {
    {"redis://", FORM_TCP, false},
    {"rediss://", FORM_TCP, true},
    {"redis+unix://", FORM_UNIX, false},
    {"unix://", FORM_UNIX, false},
    {"redis+sentinel://", FORM_SENTINEL, false},
    {"rediss+sentinel://", FORM_SENTINEL, true},
};

static const char *const examples[] = {
    [FORM_TCP] = "redis://HOST:6379/0",
    [FORM_UNIX] = "redis+unix:///run/redis.sock?db=0",
    [FORM_SENTINEL] = "redis+sentinel://HOST:26379,HOST:26379/MASTER_NAME/0",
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

/* The parts of a URL, decoded and owned. NULL where absent. */
struct parts {
    char *hosts; /* with their ports, as written */
    char *path, *username, *password, *database, *ca_file, *cert_file, *key_file;
    char *sentinel_username, *sentinel_password;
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
        {"sentinel_username", &parts->sentinel_username},
        {"sentinel_password", &parts->sentinel_password},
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
                             "ssl_certfile, ssl_keyfile, sentinel_username or sentinel_password");
        if (*field)
            return node_fail(node, err, "gives `%s` twice: keep one", name);
        *field = decode(value, broken);
    }
    return true;
}

static bool parse(struct url *url, const char *text, const struct node *node, struct error *err)
{
    return url_parse(url, text, CURLU_NON_SUPPORT_SCHEME | CURLU_PATH_AS_IS) ||
           node_fail(node, err, "is not a valid URL: check the host and port, and %s", ENCODING_HINT);
}

/* `rest` is what follows the scheme. */
static bool split(struct parts *parts, const char *rest, enum form form, const struct node *node,
                  struct error *err)
{
    int authority = (int)strcspn(rest, "/?#");
    const char *at = memrchr(rest, '@', (size_t)authority);
    int login = at ? (int)(at + 1 - rest) : 0;

    if (strchr(rest, '#') || (form != FORM_UNIX && strchr(rest + authority, '@')))
        return node_fail(node, err, "is not a valid URL: %s", ENCODING_HINT);
    if ((authority > login) == (form == FORM_UNIX))
        return node_fail(node, err, "must be like %s", examples[form]);

    /* libcurl wants exactly one host. */
    AUTO_FREE char *text = mem_format("redis://%.*snone%s", login, rest, rest + authority);
    AUTO_URL struct url url;
    bool broken = false;

    if (!parse(&url, text, node, err))
        return false;
    parts->hosts = mem_format("%.*s", authority - login, rest + login);
    parts->path = decode(url.path, &broken);
    parts->username = decode(url.user, &broken);
    parts->password = decode(url.password, &broken);
    return read_query(parts, url.query, &broken, node, err) &&
           (!broken || node_fail(node, err, "must not hold %%00"));
}

/* Reads HOST[:PORT]. Without a port, the endpoint keeps the one that it has. */
static bool read_host(struct endpoint *endpoint, const char *written, const struct node *node,
                      struct error *err)
{
    AUTO_FREE char *text = mem_format("redis://%s", written);
    AUTO_URL struct url url;

    if (!parse(&url, text, node, err))
        return false;
    if (url.zone)
        return node_fail(node, err, "has an IPv6 zone, which is not supported");
    if (!url.host)
        return node_fail(node, err, "must name a host");
    endpoint->host = mem_strdup(url.address);
    if (url.port >= 0)
        endpoint->port = url.port;
    return endpoint->port != 0 || node_fail(node, err, "needs a port from 1 to 65535");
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

/* `tail` is the end of the path: empty, or a slash and perhaps the database. */
static bool read_path_database(struct redis_address *address, const char *tail, const struct parts *parts,
                               const struct node *node, struct error *err)
{
    const char *in_path = tail[0] && tail[1] ? tail + 1 : NULL;

    if (in_path && parts->database)
        return node_fail(node, err, "gives the database twice: keep one");
    return read_database(address, in_path ? in_path : parts->database, node, err);
}

static bool read_tcp(struct redis_address *address, const struct parts *parts, const struct node *node,
                     struct error *err)
{
    if (strchr(parts->hosts, ','))
        return node_fail(node, err, "must name one host; for sentinels, begin it with redis+sentinel://");
    address->endpoint.port = DEFAULT_PORT;
    return read_host(&address->endpoint, parts->hosts, node, err) &&
           read_path_database(address, parts->path ?: "", parts, node, err);
}

/* A sentinel owns its host and login, and borrows the TLS files. */
static bool read_sentinels(struct redis_address *address, const struct parts *parts, const struct node *node,
                           struct error *err)
{
    const char *name = parts->path ? parts->path + 1 : "";
    int name_size = (int)strcspn(name, "/");
    size_t count = 1;

    if (name_size == 0)
        return node_fail(node, err, "must name the master, as in %s", examples[FORM_SENTINEL]);
    address->master_name = mem_format("%.*s", name_size, name);
    for (const char *at = parts->hosts; *at; at++)
        count += *at == ',';
    address->sentinels = mem_alloc(count * sizeof(*address->sentinels));
    for (char *rest = parts->hosts, *host; (host = strsep(&rest, ","));) {
        struct redis_address *sentinel = &address->sentinels[address->sentinel_count++];

        sentinel->is_sentinel = true;
        sentinel->endpoint = address->endpoint;
        sentinel->endpoint.port = DEFAULT_SENTINEL_PORT;
        sentinel->username = parts->sentinel_username ? mem_strdup(parts->sentinel_username) : NULL;
        sentinel->password = parts->sentinel_password ? mem_strdup(parts->sentinel_password) : NULL;
        if (!read_host(&sentinel->endpoint, host, node, err))
            return false;
    }
    return read_path_database(address, name + name_size, parts, node, err);
}

static bool check_file(const char *path, const char *parameter, const struct node *node, struct error *err)
{
    return !path || access(path, R_OK) == 0 ||
           node_fail(node, err, "names a file in `%s` that cannot be read: %s", parameter, strerror(errno));
}

static bool check_security(const struct parts *parts, const struct scheme *scheme, const struct node *node,
                           struct error *err)
{
    if (parts->username && !parts->password)
        return node_fail(node, err, "has a user and no password: write USER:PASSWORD@, or :PASSWORD@ alone");
    if (parts->sentinel_username && !parts->sentinel_password)
        return node_fail(node, err, "has `sentinel_username`, so it needs `sentinel_password`");
    if (parts->sentinel_password && scheme->form != FORM_SENTINEL)
        return node_fail(node, err, "has `sentinel_password`, so it must begin with redis+sentinel://");
    if (!scheme->tls && (parts->ca_file || parts->cert_file || parts->key_file))
        return node_fail(node, err, "names TLS files, so it must begin with rediss:// or rediss+sentinel://");
    if (parts->key_file && !parts->cert_file)
        return node_fail(node, err, "has `ssl_keyfile`, so it needs `ssl_certfile`");
    return check_file(parts->ca_file, "ssl_ca_certs", node, err) &&
           check_file(parts->cert_file, "ssl_certfile", node, err) &&
           check_file(parts->key_file, "ssl_keyfile", node, err);
}

static const struct scheme *scheme_of(const char *url)
{
    for (size_t i = 0; i < ARRAY_SIZE(schemes); i++)
        if (strncasecmp(url, schemes[i].prefix, strlen(schemes[i].prefix)) == 0)
            return &schemes[i];
    return NULL;
}

bool redis_address_read(struct redis_address *address, const struct node *url, struct error *err)
{
    static __typeof__(read_tcp) *const readers[] = {
        [FORM_TCP] = read_tcp, [FORM_UNIX] = read_unix, [FORM_SENTINEL] = read_sentinels};
    const struct scheme *scheme = scheme_of(url->text);
    struct parts parts = {0};

    if (!scheme)
        return node_fail(url, err,
                         "must begin with redis://, rediss://, redis+unix://, redis+sentinel:// or kafka://");

    bool ok = split(&parts, url->text + strlen(scheme->prefix), scheme->form, url, err);

    address->username = parts.username;
    address->password = parts.password;
    address->endpoint.tls = scheme->tls;
    address->endpoint.ca_file = parts.ca_file;
    address->endpoint.cert_file = parts.cert_file;
    address->endpoint.key_file = parts.key_file;
    ok = ok && readers[scheme->form](address, &parts, url, err) && check_security(&parts, scheme, url, err);
    free(parts.hosts);
    free(parts.path);
    free(parts.database);
    free(parts.sentinel_username);
    free(parts.sentinel_password);
    return ok;
}

static void write_host(struct buf *out, const struct endpoint *endpoint)
{
    buf_printf(out, strchr(endpoint->host, ':') ? "[%s]:%d" : "%s:%d", endpoint->host, endpoint->port);
}

char *redis_address_name(const struct redis_address *address)
{
    const struct endpoint *endpoint = &address->endpoint;
    struct buf name = {0};

    if (endpoint->unix_path)
        return mem_format("redis+unix://%s?db=%d", endpoint->unix_path, address->database);
    buf_printf(&name, "%s%s://", endpoint->tls ? "rediss" : "redis", address->master_name ? "+sentinel" : "");
    for (size_t i = 0; i < address->sentinel_count; i++) {
        buf_append_text(&name, i > 0 ? "," : "");
        write_host(&name, &address->sentinels[i].endpoint);
    }
    if (address->master_name)
        buf_printf(&name, "/%s", address->master_name);
    else
        write_host(&name, endpoint);
    buf_printf(&name, "/%d", address->database);
    return buf_release(&name);
}

static void release_host_and_login(struct redis_address *address)
{
    free((char *)address->endpoint.host);
    free(address->username);
    free(address->password);
}

void redis_address_release(struct redis_address *address)
{
    for (size_t i = 0; i < address->sentinel_count; i++)
        release_host_and_login(&address->sentinels[i]);
    release_host_and_login(address);
    free(address->sentinels);
    free(address->master_name);
    free((char *)address->endpoint.unix_path);
    free((char *)address->endpoint.ca_file);
    free((char *)address->endpoint.cert_file);
    free((char *)address->endpoint.key_file);
}
