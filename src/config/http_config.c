/* The `http` section, and the URLs of other workers' listeners. */
#include "config/reader.h"
#include "config/url.h"
#include "net/address.h"

#include <ctype.h>

#define TOKEN_RULE "must be printable ASCII with no space"

enum {
    /* For probes, idle callers, and the calls that the worker has set aside. */
    SPARE_CONNECTIONS = 2048
};

static bool is_token(const char *text)
{
    while (isgraph((unsigned char)*text))
        text++;
    return !*text;
}

static bool read_token(const struct setting *setting, const struct node *node, void *field, struct error *err)
{
    return setting_read_text(setting, node, field, err) &&
           (is_token(node->text) || node_fail(node, err, TOKEN_RULE));
}

static const struct setting_type setting_token = {read_token, setting_write_secret, setting_release_text};

#define FIELD(kind, field) SETTING(struct http_config, #field, kind, field)
#define SERVER_FIELD(kind, field) SETTING(struct http_config, #field, kind, server.field)

static const struct setting http_table[] = {
    {SERVER_FIELD(text, listen), .fallback = "\"127.0.0.1:9000\""},
    {SERVER_FIELD(token, token)},
    {FIELD(boolean, run), .fallback = "true"},
    {FIELD(integer, max_waiting), .fallback = "1000", .highest = MAX_COUNT},
    {FIELD(seconds, wait_seconds), .fallback = "30", .highest = MAX_SECONDS},
    {SERVER_FIELD(bytes, max_buffer_bytes), .fallback = "\"256m\"", .lowest = 64, .highest = 0x1p40},
    {SERVER_FIELD(seconds, transfer_seconds), .fallback = "30", .lowest = 0.1, .highest = MAX_SECONDS},
    {SERVER_FIELD(seconds, idle_seconds), .fallback = "300", .lowest = 0.1, .highest = MAX_SECONDS},
    {0},
};

bool http_config_read(struct config *config, const struct node *node, struct error *err)
{
    if (!node && config->queue_count > 0)
        return true;
    config->http = mem_alloc(sizeof(*config->http));
    if (!settings_read(http_table, node, config->http, err))
        return false;

    struct http_server_settings *server = &config->http->server;

    if (!address_parse(&server->address, server->listen, -1))
        return node_fail(node_member(node, "listen"), err,
                         "must be an address and a port, like 127.0.0.1:9000, 0.0.0.0:9000 or [::1]:9000");
    if (!config->http->run && config->queue_count == 0)
        return node_fail(node_member(node, "run"), err, "leaves no way for calls to come: add `queues`");
    if (!server->token && !address_is_loopback(&server->address))
        return node_fail(node_member(node, "listen"), err,
                         "would let other machines %s: set `http.token`, or listen on 127.0.0.1",
                         config->http->run ? "run calls" : "watch this worker");
    server->max_body_bytes = config->max_envelope_bytes;
    server->max_connections = config->concurrency + config->http->max_waiting + SPARE_CONNECTIONS;
    return true;
}

void http_config_describe(const struct http_config *http, struct buf *out)
{
    if (!http) {
        buf_append_text(out, "null");
        return;
    }
    buf_append_byte(out, '{');
    settings_write(http_table, http, SECRETS_HIDDEN, out);
    buf_append_byte(out, '}');
}

void http_config_free(struct http_config *http)
{
    if (http)
        settings_release(http_table, http);
    free(http);
}

static char *run_path_under(const char *base)
{
    size_t length = strlen(base);

    while (length > 0 && base[length - 1] == '/')
        length--;
    if (length >= strlen("/run") && strncmp(base + length - strlen("/run"), "/run", strlen("/run")) == 0)
        length -= strlen("/run");
    return mem_format("%.*s/run", (int)length, base);
}

static bool read_url(struct queue_config *queue, const char *text)
{
    AUTO_URL struct url url;

    if (!url_parse(&url, text, CURLU_DISALLOW_USER) || !url_is_web(&url) || url.query)
        return false;
    queue->http.tls = url_is_https(&url);
    queue->http.host = mem_strdup(url.address);
    queue->http.port = url.port;
    queue->run_path = run_path_under(url.path);
    queue->name = mem_format("%s://%s:%d%s", url.scheme, url.host, url.port, queue->run_path);
    return true;
}

char *queue_config_path(const struct queue_config *queue, const char *route)
{
    return mem_format("%.*s%s", (int)(strlen(queue->run_path) - strlen("/run")), queue->run_path, route);
}

bool queue_config_of_http(struct queue_config *queue, const char *url, const char *token, struct error *err)
{
    const char *ca_file = getenv("SSL_CERT_FILE");

    queue->broker = BROKER_HTTP;
    queue->token = token ? mem_strdup(token) : NULL;
    queue->http.ca_file = ca_file && *ca_file ? mem_strdup(ca_file) : NULL;
    if (!read_url(queue, url))
        return error_set(err, ERROR_INVALID,
                         "the URL must be like http://HOST:9000 or https://HOST/PATH, with no user or query");
    return !token || is_token(token) || error_set(err, ERROR_INVALID, "the token " TOKEN_RULE);
}
