#include "base/file.h"
#include "config/reader.h"

#include <errno.h>

enum {
    MAX_FILE_BYTES = 4 << 20
};

#define FIELD(kind, field) SETTING(struct config, #field, kind, field)

static const struct setting config_table[] = {
    {.name = "queues"},
    {.name = "http"},
    {.name = "policy"},
    {.name = "webhooks"},
    {.name = "log"},
    {FIELD(integer, concurrency), .fallback = "64", .lowest = 1, .highest = MAX_COUNT},
    {FIELD(integer, max_containers), .fallback = "64", .lowest = 1, .highest = MAX_COUNT},
    {FIELD(seconds, drain_seconds), .fallback = "30", .highest = MAX_SECONDS},
    {FIELD(bytes, max_envelope_bytes), .fallback = "\"16m\"", .lowest = 64, .highest = MAX_MESSAGE_BYTES},
    {FIELD(bytes, max_result_bytes), .fallback = "\"16m\"", .lowest = 64, .highest = MAX_MESSAGE_BYTES},
    {.name = "store_url"},
    {SETTING(struct config, "store_prefix", text, store.prefix), .fallback = "\"toolq:\""},
    {0},
};

static bool read_config(struct config *config, const struct node *root, struct error *err)
{
    const struct node *stray_rules = node_member(root, "rules");

    if (stray_rules)
        return node_fail(stray_rules, err, "belongs inside `policy`");
    if (!settings_read(config_table, root, config, err) ||
        !settings_read(log_config_table, node_member(root, "log"), &config->log, err) ||
        !queue_configs_read(config, node_member(root, "queues"), err) ||
        !store_config_read(config, node_member(root, "store_url"), err) ||
        !http_config_read(config, node_member(root, "http"), err))
        return false;
    config->policy = policy_read(node_member(root, "policy"), config->max_containers, err);
    return config->policy && webhook_config_read(&config->webhooks, node_member(root, "webhooks"), err) &&
           webhook_config_check_rules(config, err);
}

static bool digest_beside_policy(struct config *config, struct slice text, struct error *err)
{
    AUTO_BUF struct buf others = {0};
    struct slice root;

    if (!json_parse(text, &root, err))
        return false;
    for (struct json_entry member = json_entries(root); json_next(&member);)
        if (!json_string_is(member.key, "policy"))
            json_put_member(&others, &member);
    digest_text(config->digest_beside_policy, buf_slice(&others));
    return true;
}

struct config *config_parse(struct slice text, struct error *err)
{
    AUTO_NODE struct node *root = node_parse(text, err);
    struct config *config = mem_alloc(sizeof(*config));

    if (root && read_config(config, root, err) && digest_beside_policy(config, text, err))
        return config;
    config_free(config);
    return NULL;
}

static bool read_file(struct buf *text, const char *path, struct error *err)
{
    if (file_read(text, path, MAX_FILE_BYTES))
        return true;
    if (errno == EFBIG)
        return error_set(err, ERROR_INVALID, "the configuration is over %d MiB", MAX_FILE_BYTES >> 20);
    return error_set(err, ERROR_INVALID, "cannot read the configuration: %s", strerror(errno));
}

struct config *config_load(const char *path, struct error *err)
{
    const char *from_environment = getenv("TOOLQ_CONFIG");

    if (!path && from_environment && *from_environment)
        path = from_environment;
    if (!path)
        return config_parse(SLICE("{}"), err);

    AUTO_BUF struct buf text = {0};
    struct config *config = read_file(&text, path, err) ? config_parse(buf_slice(&text), err) : NULL;

    if (!config)
        error_wrap(err, "%s%s", path, path == from_environment ? " (from TOOLQ_CONFIG)" : "");
    return config;
}

static void free_queues(struct config *config)
{
    for (size_t i = 0; i < config->queue_count; i++)
        queue_config_release(&config->queues[i]);
    free(config->queues);
}

bool config_send_to(struct config *config, const char *url, struct error *err)
{
    const char *token = getenv("TOOLQ_TOKEN");

    if (!token || !*token)
        token = config->http ? config->http->server.token : NULL;
    free_queues(config);
    config->store.redis = NULL;
    config->queues = mem_alloc(sizeof(*config->queues));
    config->queue_count = 1;
    return queue_config_of_http(config->queues, url, token, err);
}

static void describe_rules(const struct policy *policy, const char *name, bool executors, struct buf *out)
{
    json_key(out, name);
    buf_append_byte(out, '[');
    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct rule *rule = policy_rule(policy, i);

        if (rule->is_executor == executors) {
            json_comma(out);
            rule_describe(rule, out);
        }
    }
    buf_append_byte(out, ']');
}

void config_describe(const struct config *config, struct buf *out)
{
    buf_append_byte(out, '{');
    settings_write(config_table, config, SECRETS_HIDDEN, out);
    json_key(out, "queues");
    buf_append_byte(out, '[');
    for (size_t i = 0; i < config->queue_count; i++) {
        json_comma(out);
        queue_config_describe(&config->queues[i], out);
    }
    buf_append_byte(out, ']');
    json_put_text(out, "store_url", config->store.name);
    json_key(out, "http");
    http_config_describe(config->http, out);
    json_put_raw(out, "log", SLICE("{"));
    settings_write(log_config_table, &config->log, SECRETS_HIDDEN, out);
    buf_append_byte(out, '}');
    webhook_config_describe(&config->webhooks, out);
    describe_rules(config->policy, "rules", false, out);
    describe_rules(config->policy, "executors", true, out);
    buf_append_byte(out, '}');
}

void config_free(struct config *config)
{
    if (!config)
        return;
    free_queues(config);
    store_config_release(&config->store);
    http_config_free(config->http);
    policy_unref(config->policy);
    webhook_config_release(&config->webhooks);
    settings_release(config_table, config);
    free(config);
}
