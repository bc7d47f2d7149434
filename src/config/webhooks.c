#include "base/encoding.h"
#include "config/reader.h"
#include "config/url.h"

#include <ctype.h>
#include <strings.h>
#include <unistd.h>

#define SECRET_PREFIX "whsec_"

enum {
    MIN_KEY_BYTES = 24,
    MAX_URL_BYTES = 8192,
};

static bool is_plain_ascii(const char *text)
{
    while (isgraph((unsigned char)*text) && *text != '\\')
        text++;
    return !*text;
}

/* libcurl has resolved plain dot segments. What a receiver might turn into one, or into a slash, is refused.
 */
static bool is_unambiguous(const char *path, const char *decoded)
{
    return decoded && !strstr(decoded, "/..") && !strpbrk(decoded, "\\%") && !strcasestr(path, "%2f");
}

static bool parse_url(const char *text, struct webhook_url *url, struct error *err)
{
    AUTO_URL struct url parts = {0};

    if (strlen(text) > MAX_URL_BYTES || !is_plain_ascii(text) || !url_parse(&parts, text, 0))
        return error_set(
            err, ERROR_FORBIDDEN,
            "must be an http:// or https:// URL of at most %d ASCII characters, with no space or backslash",
            MAX_URL_BYTES);
    if (!url_is_web(&parts))
        return error_set(err, ERROR_FORBIDDEN, "must begin with http:// or https://");
    if (parts.user || parts.password)
        return error_set(err, ERROR_FORBIDDEN, "must not hold a user name or password");
    if (!is_unambiguous(parts.path, parts.decoded_path))
        return error_set(err, ERROR_FORBIDDEN,
                         "must not have a disguised `..`, or an encoded slash, percent sign or control "
                         "character, in its path");
    url->tls = url_is_https(&parts);
    url->host = mem_strdup(parts.address);
    url->port = parts.port;
    url->path = parts.query ? mem_format("%s?%s", parts.path, parts.query) : mem_strdup(parts.path);
    return true;
}

static bool is_under(const struct webhook_url *url, const struct webhook_url *prefix)
{
    size_t length = strlen(prefix->path);

    // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it cannot see that error_set() returns false
    if (url->tls != prefix->tls || url->port != prefix->port || strcasecmp(url->host, prefix->host) != 0 ||
        strncmp(url->path, prefix->path, length) != 0)
        return false;
    return prefix->path[length - 1] == '/' || strchr("/?", url->path[length]); /* which finds the end, too */
}

bool webhook_url_check(const struct webhook_config *config, const char *text, struct webhook_url *url,
                       struct error *err)
{
    *url = (struct webhook_url){0};
    if (!parse_url(text, url, err))
        return error_set(err, ERROR_FORBIDDEN, "`webhook_callback_url` %s", err->message);
    for (; url->receiver < config->allow.count; url->receiver++)
        if (is_under(url, &config->prefixes[url->receiver]))
            return true;
    return error_set(
        err, ERROR_FORBIDDEN,
        "`webhook_callback_url` is not under any URL in the worker's `webhooks.allow`: add it there");
}

void webhook_url_free(struct webhook_url *url)
{
    free(url->host);
    free(url->path);
    *url = (struct webhook_url){0};
}

static bool read_secret(UNUSED const struct setting *setting, const struct node *node, void *field,
                        struct error *err)
{
    struct buf *key = field;

    if (!node_expect(node, JSON_STRING, err))
        return false;

    struct slice text = slice_of(node->text);

    if (slice_starts_with(text, SLICE(SECRET_PREFIX)))
        text = slice_after(text, strlen(SECRET_PREFIX));
    return (base64_decode(key, text) && key->size >= MIN_KEY_BYTES) ||
           node_fail(node, err,
                     "must be at least %d random bytes in base64, as from: echo " SECRET_PREFIX
                     "$(openssl rand -base64 32)",
                     MIN_KEY_BYTES);
}

static void write_secret(UNUSED const struct setting *setting, const void *field, UNUSED enum secrets secrets,
                         struct buf *out)
{
    buf_append_text(out, ((const struct buf *)field)->size > 0 ? "\"" SETTING_HIDDEN "\"" : "null");
}

static void release_secret(void *field)
{
    buf_free(field);
}

static const struct setting_type setting_signing_key = {read_secret, write_secret, release_secret};

#define FIELD(kind, field) SETTING(struct webhook_config, #field, kind, field)

static const struct setting webhook_table[] = {
    {FIELD(list, allow)},
    {SETTING(struct webhook_config, "secret", signing_key, key)},
    {FIELD(text, ca_file)},
    {FIELD(seconds, timeout_seconds), .fallback = "15", .lowest = 0.001, .highest = 3600},
    {FIELD(seconds, retry_seconds), .fallback = "86400", .highest = MAX_SECONDS},
    {FIELD(integer, max_waiting), .fallback = "1000", .lowest = 1, .highest = MAX_COUNT},
    {0},
};

static bool read_prefixes(struct webhook_config *webhooks, const struct node *allow, struct error *err)
{
    struct webhook_url *prefix = webhooks->prefixes = mem_alloc(node_count(allow) * sizeof(*prefix));
    struct error cause;

    NODE_FOREACH(item, allow) {
        if (strpbrk(item->text, "*?#"))
            return node_fail(item, err,
                             "must have no wildcard, query or fragment: it allows all under its path");
        if (!parse_url(item->text, prefix++, &cause))
            return node_fail(item, err, "%s", cause.message);
    }
    return true;
}

bool webhook_config_read(struct webhook_config *webhooks, const struct node *node, struct error *err)
{
    if (!settings_read(webhook_table, node, webhooks, err) ||
        !read_prefixes(webhooks, node_member(node, "allow"), err))
        return false;
    if (webhooks->ca_file && access(webhooks->ca_file, R_OK) != 0)
        return node_fail(node_member(node, "ca_file"), err, "must name a file that can be read");
    return webhooks->allow.count == 0 || webhooks->key.size > 0 ||
           node_fail(node, err,
                     "needs a `secret` to sign with, as from: echo " SECRET_PREFIX
                     "$(openssl rand -base64 32)");
}

bool webhook_config_check_rules(const struct config *config, struct error *err)
{
    for (size_t i = 0; i < policy_rule_count(config->policy); i++) {
        const struct rule *rule = policy_rule(config->policy, i);
        struct webhook_url url = {0};
        bool ok = !rule->webhook || webhook_url_check(&config->webhooks, rule->webhook, &url, err);

        webhook_url_free(&url);
        if (!ok)
            return error_set(err, ERROR_INVALID, "%s `%s`: %s", rule->is_executor ? "executor" : "rule",
                             rule->key, err->message);
    }
    return true;
}

void webhook_config_describe(const struct webhook_config *webhooks, struct buf *out)
{
    json_put_raw(out, "webhooks", SLICE("{"));
    settings_write(webhook_table, webhooks, SECRETS_HIDDEN, out);
    buf_append_byte(out, '}');
}

void webhook_config_release(struct webhook_config *webhooks)
{
    for (size_t i = 0; webhooks->prefixes && i < webhooks->allow.count; i++)
        webhook_url_free(&webhooks->prefixes[i]);
    free(webhooks->prefixes);
    settings_release(webhook_table, webhooks);
}
