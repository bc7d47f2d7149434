#include "config/remote.h"

#include "config/reader.h"

#define DEFAULT_REDIS_URL "\"redis://${REDIS_HOST:-localhost}:${REDIS_PORT:-6379}/4\""

#define OPTION(key, kind, field) SETTING(struct remote, key, kind, field)

/* As in ai-parrot, an empty string is no value. */
static bool read_secret(const struct setting *setting, const struct node *node, void *field,
                        struct error *err)
{
    return (node->type == JSON_STRING && !*node->text) || setting_read_text(setting, node, field, err);
}

static const struct setting_type setting_secret = {read_secret, setting_write_secret, setting_release_text};

static const struct choice transports[] = {{"http", BROKER_HTTP}, {"redis", BROKER_REDIS}, {0}};

static const struct setting option_table[] = {
    {OPTION("transport", choice, transport), .fallback = "\"http\"", .choices = transports},
    {OPTION("endpoint", secret, endpoint)},
    {OPTION("api_token", secret, api_token)},
    {OPTION("verify_ssl", boolean, verify_ssl)},
    {OPTION("redis_url", secret, redis_url)},
    {OPTION("request_stream", text, queue.requests), .fallback = "\"parrot:tool_tasks\""},
    {OPTION("result_stream", text, queue.replies), .fallback = "\"parrot:tool_results\""},
    {OPTION("max_wait_seconds", seconds, max_wait_seconds), .fallback = "3600", .lowest = 0.001,
     .highest = MAX_SECONDS, .zero_is_unlimited = true},
    {"qclient", .unsupported = true}, /* a Python object */
    {0},
};

bool remote_has_option(const char *name)
{
    return settings_find(option_table, name);
}

char *queue_config_place(const struct queue_config *queue)
{
    if (queue->broker == BROKER_HTTP)
        return mem_strdup(queue->name);
    return mem_format("%s %s", queue->name, queue->requests);
}

static void fill_from_environment(char **text, const char *variable)
{
    const char *value = getenv(variable);

    if (!*text && value && *value)
        *text = mem_strdup(value);
}

static bool environment_wants_verifying(void)
{
    const char *value = getenv("NAVIGATOR_SSL_VERIFY") ?: "";

    return strcasecmp(value, "false") != 0 && strcasecmp(value, "no") != 0 && strcmp(value, "0") != 0;
}

static bool read_http(struct remote *remote, const struct node *name, const struct node *options,
                      struct error *err)
{
    struct error cause;

    fill_from_environment(&remote->endpoint, "QWORKER_URL");
    fill_from_environment(&remote->api_token, "QWORKER_API_TOKEN");
    if (!node_member(options, "verify_ssl"))
        remote->verify_ssl = environment_wants_verifying();
    if (!remote->endpoint)
        return node_fail(
            name, err,
            "is `qworker`, which needs the option `endpoint`, or QWORKER_URL; or set `transport` to `redis`");
    if (!queue_config_of_http(&remote->queue, remote->endpoint, remote->api_token, &cause))
        return node_fail(
            options ?: name, err,
            "has an `endpoint` (QWORKER_URL) or `api_token` (QWORKER_API_TOKEN) that is wrong: %s",
            cause.message);
    remote->queue.http.unverified = !remote->verify_ssl;
    remote->queue.probes = true;
    return true;
}

static bool read_redis(struct remote *remote, const struct node *options, struct error *err)
{
    struct queue_config *queue = &remote->queue;
    AUTO_NODE struct node *fallback = node_parse(SLICE(DEFAULT_REDIS_URL), err);
    const struct node *url = remote->redis_url ? node_member(options, "redis_url") : fallback;

    if (!url || !redis_address_read(&queue->redis, url, err))
        return url == fallback && error_wrap(err, "in the URL made from REDIS_HOST and REDIS_PORT");
    if (!remote->redis_url)
        remote->redis_url = mem_strdup(url->text);
    queue->name = redis_address_name(&queue->redis);
    remote->verify_ssl = true;

    /* A pool on toolq's own stream names would refuse to answer on ai-parrot's, and say so elsewhere. */
    if (!node_member(options, "result_stream") && strcmp(queue->requests, "toolq:requests") == 0) {
        free(queue->replies);
        queue->replies = mem_strdup("toolq:replies");
    }
    return true;
}

static void identify(struct remote *remote)
{
    struct remote connection = *remote;
    AUTO_BUF struct buf description = {0};

    connection.max_wait_seconds = 0;
    settings_write(option_table, &connection, SECRETS_SHOWN, &description);
    digest_text(remote->identity, buf_slice(&description));
    remote->place = queue_config_place(&remote->queue);
}

struct remote *remote_read(const struct node *name, const struct node *options, struct error *err)
{
    struct remote *remote = mem_alloc(sizeof(*remote));

    if (!settings_read(option_table, options, remote, err) ||
        !(remote->transport == BROKER_HTTP ? read_http(remote, name, options, err)
                                           : read_redis(remote, options, err))) {
        remote_free(remote);
        return NULL;
    }
    identify(remote);
    return remote;
}

void remote_write(const struct remote *remote, enum secrets secrets, struct buf *out)
{
    json_put_text(out, "forwards_to", remote->place);
    settings_write(option_table, remote, secrets, out);
}

void remote_free(struct remote *remote)
{
    if (!remote)
        return;
    free(remote->place);
    settings_release(option_table, remote);
    remote->queue.requests = remote->queue.replies = NULL;
    queue_config_release(&remote->queue);
    free(remote);
}
