/* JSON ranges, and the envelopes, results and notices that are made of them. */
#include "tests/fuzz/fuzz.h"

#include "base/clock.h"
#include "base/utf8.h"
#include "wire/fingerprint.h"
#include "wire/result.h"
#include "worker/notice.h"

#include <cjson/cJSON.h>

/* Writes the value again from its parts, with `space` after each bracket and key. */
static void rebuild(struct buf *out, struct slice value, const char *space)
{
    if (!(json_type(value) & (JSON_ARRAY | JSON_OBJECT))) {
        buf_append(out, value);
        return;
    }
    buf_printf(out, "%c%s", value.data[0], space);

    const char *comma = "";

    for (struct json_entry entry = json_entries(value); json_next(&entry); comma = ",") {
        buf_append_text(out, comma);
        if (entry.has_keys) {
            buf_append(out, entry.key);
            buf_printf(out, "%s:%s", space, space);
        }
        rebuild(out, entry.value, space);
        buf_append_text(out, space);
    }
    buf_append_byte(out, value.data[value.size - 1]);
}

static void drop_space(struct buf *out, struct slice value)
{
    bool in_string = false;
    bool is_escaped = false;

    for (size_t i = 0; i < value.size; i++) {
        char byte = value.data[i];

        if (in_string || !slice_has(SLICE(" \t\r\n"), byte))
            buf_append_byte(out, byte);
        in_string ^= byte == '"' && !is_escaped;
        is_escaped = byte == '\\' && !is_escaped;
    }
}

static void require_same_reading(struct slice value, const cJSON *theirs)
{
    AUTO_FREE char *text = json_to_text(value);
    const cJSON *child = theirs->child;

    REQUIRE(cJSON_IsString(theirs) == (json_type(value) == JSON_STRING));
    REQUIRE(cJSON_IsNumber(theirs) == (json_type(value) == JSON_NUMBER));
    REQUIRE(!text || strcmp(text, theirs->valuestring) == 0);
    REQUIRE(!cJSON_IsNumber(theirs) || json_number(value) == theirs->valuedouble);
    for (struct json_entry entry = json_entries(value); json_next(&entry); child = child->next) {
        REQUIRE(child);
        require_same_reading(entry.value, child);
    }
    REQUIRE(!child);
}

/* cJSON knows neither of Python's extensions, and reads at most 63 characters of a number. */
static bool may_be_beyond_cjson(struct slice value)
{
    size_t run = 0;

    for (size_t i = 0; i < value.size && run < 63; i++)
        run = slice_has(SLICE("0123456789+-.eE"), value.data[i]) ? run + 1 : 0;
    return run == 63 || contains(value, SLICE("NaN")) || contains(value, SLICE("Infinity")) ||
           contains(value, SLICE("\\ud")) || contains(value, SLICE("\\uD"));
}

static void require_quoting_to_round_trip(struct slice text)
{
    AUTO_BUF struct buf quoted = {0};
    AUTO_BUF struct buf back = {0};
    bool is_exact = json_quote(&quoted, text);

    json_unquote(&back, require_json(buf_slice(&quoted)));
    REQUIRE(is_exact == utf8_is_valid(text));
    REQUIRE(is_exact ? slice_equal(buf_slice(&back), text) : utf8_is_valid(buf_slice(&back)));
}

FUZZ(json)
{
    AUTO_BUF struct buf rebuilt = {0};
    AUTO_BUF struct buf compact = {0};
    struct slice value;
    struct error err;

    require_quoting_to_round_trip(input);
    if (!json_parse(input, &value, &err))
        return;
    REQUIRE(utf8_is_valid(input));
    rebuild(&rebuilt, value, "");
    drop_space(&compact, value);
    REQUIRE(slice_equal(buf_slice(&rebuilt), buf_slice(&compact)));

    cJSON *theirs = cJSON_ParseWithLength(value.data, value.size);

    REQUIRE(theirs || may_be_beyond_cjson(value));
    if (theirs)
        require_same_reading(value, theirs);
    cJSON_Delete(theirs);
}

static bool is_name(const char *name)
{
    return !name || (*name && strlen(name) <= ENVELOPE_MAX_NAME_BYTES);
}

static void require_refusal_to_be_json(const struct envelope *envelope, const struct error *err)
{
    AUTO_BUF struct buf text = {0};

    result_write(&text, &(struct result){.failure = err, .facts.job_id = slice_of(envelope->job_id)});

    struct slice metadata = json_get(require_json(buf_slice(&text)), "metadata");

    REQUIRE(json_string_is(json_get(metadata, "error_kind"), "bad_envelope"));
}

static void require_space_not_to_matter(const struct envelope *envelope)
{
    AUTO_BUF struct buf text = {0};
    CLEANUP(envelope_free) struct envelope spaced;
    struct error err;

    buf_append_text(&text, "\xEF\xBB\xBF");
    rebuild(&text, envelope->json, " \r\n");
    REQUIRE(envelope_parse(&spaced, buf_slice(&text), &err));
    REQUIRE(slice_equal(slice_of(spaced.tool), slice_of(envelope->tool)));
    REQUIRE(slice_equal(slice_of(spaced.job_id), slice_of(envelope->job_id)));
    REQUIRE(slice_equal(slice_of(spaced.tenant), slice_of(envelope->tenant)));
    REQUIRE(spaced.timeout_seconds == envelope->timeout_seconds);

    char digests[2][DIGEST_TEXT_SIZE];
    size_t containers = 0;

    for (size_t i = 0; i < text.size; i++)
        containers += text.data[i] == '{' || text.data[i] == '[';
    envelope_fingerprint(envelope, digests[0]);
    envelope_fingerprint(&spaced, digests[1]);
    REQUIRE(containers > 5 || strcmp(digests[0], digests[1]) == 0);
}

FUZZ(envelope)
{
    CLEANUP(envelope_free) struct envelope envelope;
    struct error err;
    bool ok = envelope_parse(&envelope, input, &err);

    REQUIRE(is_name(envelope.job_id) && is_name(envelope.reply_to));
    if (!ok) {
        require_refusal_to_be_json(&envelope, &err);
        return;
    }
    REQUIRE(envelope.tool || envelope.import_path);
    REQUIRE(is_name(envelope.tool) && is_name(envelope.import_path) && is_name(envelope.session_id));
    REQUIRE(json_type(require_json(envelope.arguments)) == JSON_OBJECT);
    REQUIRE(envelope.timeout_seconds >= 0 && envelope.cpu_seconds >= 0 && envelope.expires_at_us >= 0);
    REQUIRE(!envelope.traceparent ||
            (strlen(envelope.traceparent) == 55 && strspn(envelope.traceparent, "0123456789abcdef-") == 55));
    require_space_not_to_matter(&envelope);
}

/* Returns the metadata. */
static struct slice require_result(const struct buf *text, const char *job_id)
{
    struct slice result = require_json(buf_slice(text));
    struct slice metadata = json_get(result, "metadata");
    bool succeeded = json_is_true(json_get(result, "success"));

    REQUIRE(json_string_is(json_get(metadata, "job_id"), job_id));
    REQUIRE(succeeded != json_string_is(json_get(result, "status"), "error"));
    REQUIRE(succeeded || json_type(json_get(result, "error")) == JSON_STRING);
    REQUIRE(succeeded || json_get(metadata, "error_kind").size > 0);
    return metadata;
}

static void require_results_from(struct slice tool_result, bool is_relayed)
{
    static const struct error too_large = {ERROR_TOO_LARGE, "too large"};
    struct result result = {
        .tool_result = tool_result, .is_relayed = is_relayed, .facts.job_id = SLICE("first")};
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf repeat = {0};
    struct slice payload = json_get(tool_result, "result");

    result_write(&text, &result);
    require_result(&text, "first");
    REQUIRE(payload.size == 0 || slice_equal(json_get(buf_slice(&text), "result"), payload));
    result_repeat(&repeat, buf_slice(&text), SLICE("second"));
    REQUIRE(json_string_is(json_get(require_result(&repeat, "second"), "repeat_of"), "first"));

    size_t limit = text.size - payload.size / 3;

    result_fit(&text, limit, true, &too_large);

    struct slice kind = json_get(require_result(&text, "first"), "error_kind");

    REQUIRE(text.size <= limit || json_string_is(kind, "too_large"));
}

/* The input is a ToolResult that a tool or another pool wrote. */
FUZZ(result)
{
    struct slice value;
    struct error err;

    if (!json_parse(input, &value, &err) || json_type(value) != JSON_OBJECT || may_nest_deeply(input))
        return;
    require_results_from(value, false);
    require_results_from(value, true);
}

#define KEY SLICE("a key that receivers know too")

static bool is_accepted(struct slice envelope, struct slice key)
{
    CLEANUP(notice_free) struct notice notice;
    struct error err;

    return notice_read(&notice, envelope, key, &err);
}

static void require_notice_to_round_trip(const struct notice *notice)
{
    CLEANUP(notice_free) struct notice back;
    AUTO_BUF struct buf text = {0};
    struct error err;

    notice_write(&text, notice, KEY);
    REQUIRE(notice_is(buf_slice(&text)) && notice_read(&back, buf_slice(&text), KEY, &err));
    REQUIRE(strcmp(back.id, notice->id) == 0 && strcmp(back.url, notice->url) == 0);
    REQUIRE(back.finished_wall_us == notice->finished_wall_us && slice_equal(back.result, notice->result));
    REQUIRE(!is_accepted(buf_slice(&text), SLICE("another")));
    text.data[text.size - 1 - notice->result.size] ^= 1;
    REQUIRE(!is_accepted(buf_slice(&text), KEY));
}

/* The input is what follows the seal. It is tried with a wrong seal, and with the right one. */
FUZZ(notice)
{
    CLEANUP(notice_free) struct notice notice;
    AUTO_BUF struct buf text = {0};
    char seal[SIGNATURE_TEXT_SIZE];
    struct error err;

    signature_text(seal, KEY, SLICE(""), input);
    buf_printf(&text, "{\"webhook_notice\":\"%s", seal);
    buf_append(&text, input);
    REQUIRE(!is_accepted(input, KEY) && !is_accepted(buf_slice(&text), SLICE("")));
    if (!notice_read(&notice, buf_slice(&text), KEY, &err))
        return;
    REQUIRE(!strpbrk(notice.id, "\r\n") && notice.finished_wall_us >= 0);
    if (utf8_is_valid(slice_of(notice.id)) && utf8_is_valid(slice_of(notice.url)))
        require_notice_to_round_trip(&notice);
}
