/* The configuration file, and the URLs, addresses and wildcards in it. Nothing here connects to anything. */
#include "tests/fuzz/fuzz.h"

#include "base/utf8.h"
#include "config/config.h"
#include "config/glob.h"
#include "net/address.h"

#include <ctype.h>
#include <fnmatch.h>

#define PASSWORD "hunter2"

/* Appends the effective settings, or else the complaint. */
static bool describe(struct buf *out, struct slice text)
{
    struct error err = {0};
    AUTO_CONFIG struct config *config = config_parse(text, &err);

    if (!config) {
        REQUIRE(err.kind == ERROR_INVALID && *err.message);
        buf_append_text(out, err.message);
        return false;
    }
    config_describe(config, out);
    require_json(buf_slice(out));
    REQUIRE(config->concurrency > 0 && config->max_result_bytes > 0 && config->drain_seconds >= 0);
    return true;
}

FUZZ(config)
{
    AUTO_BUF struct buf settings = {0};
    AUTO_BUF struct buf saved_on_windows = {0};
    AUTO_BUF struct buf same_settings = {0};

    if (!describe(&settings, input))
        return;
    input = slice_without_bom(input);
    buf_append_text(&saved_on_windows, "\xEF\xBB\xBF");
    while (input.size > 0) {
        buf_append(&saved_on_windows, take_field(&input, '\n'));
        buf_append_text(&saved_on_windows, "\r\n");
    }
    REQUIRE(describe(&same_settings, buf_slice(&saved_on_windows)));
    REQUIRE(slice_equal(buf_slice(&settings), buf_slice(&same_settings)));
}

/* However badly the rest of a password is encoded, its start is shown nowhere. */
static void require_password_hidden(const char *scheme, const char *rest)
{
    AUTO_FREE char *url = mem_format("%s://user:" PASSWORD "%s", scheme, rest);
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf shown = {0};

    buf_append_text(&text, "{\"queues\":[{");
    json_put_text(&text, "url", url);
    buf_append_text(&text, "}]}");
    describe(&shown, buf_slice(&text));
    REQUIRE(!strstr(buf_text(&shown), PASSWORD));
}

static void require_webhook_confined(const char *text)
{
    static struct config *config;
    CLEANUP(webhook_url_free) struct webhook_url url;
    struct error err;

    config = config
                 ?: config_parse(SLICE("{\"webhooks\": {\"allow\": [\"https://hooks.example/in/\"], "
                                       "\"secret\": \"MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5\"}}"),
                                 &err);
    REQUIRE(config);
    if (!webhook_url_check(&config->webhooks, text, &url, &err))
        return;
    REQUIRE(url.tls && url.port == 443 && strcasecmp(url.host, "hooks.example") == 0);
    for (const char *at = url.path; *at; at++)
        REQUIRE(isgraph((unsigned char)*at));
    url.path[strcspn(url.path, "?")] = '\0';
    REQUIRE(strncmp(url.path, "/in/", 4) == 0 && !strstr(url.path, "/..") &&
            !strcasestr(url.path, "/%2e%2e"));
}

static void require_address_to_round_trip(const char *text)
{
    union address address, back;

    if (!address_parse(&address, text, 80))
        return;

    AUTO_FREE char *formatted = address_format(&address);

    REQUIRE(address_parse(&back, formatted, -1));

    AUTO_FREE char *again = address_format(&back);

    REQUIRE(strcmp(formatted, again) == 0 && address_is_loopback(&address) == address_is_loopback(&back));
}

FUZZ(url)
{
    AUTO_FREE char *text = text_of(input);

    require_webhook_confined(text);
    require_address_to_round_trip(text);
    if (!strchr(text, '@') || strstr(text, PASSWORD))
        return;
    require_password_hidden("redis", text);
    require_password_hidden("kafka", text);
}

static bool is_ascii(struct slice text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isascii(text.data[i]))
            return false;
    return true;
}

/* The input is a pattern, a line end, and a name. Sets are Python's, and test_policy.py compares those. */
FUZZ(glob)
{
    bool libc_agrees = is_ascii(input);
    AUTO_FREE char *pattern = text_of(take_field(&input, '\n'));
    AUTO_FREE char *name = text_of(input);
    bool matches = glob_match(pattern, name);

    if (libc_agrees && !strchr(pattern, '['))
        REQUIRE(matches == (fnmatch(pattern, name, FNM_NOESCAPE) == 0));
    if (!utf8_is_valid(slice_of(pattern)) || !utf8_is_valid(slice_of(name)))
        return;

    AUTO_FREE char *wider = mem_format("*%s*", pattern);
    AUTO_FREE char *longer = mem_format("é%sé", name);

    REQUIRE(glob_has_wildcard(pattern) || matches == (strcmp(pattern, name) == 0));
    REQUIRE(!matches || (glob_match(wider, name) && glob_match(wider, longer)));
}
