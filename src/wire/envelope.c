#include "wire/envelope.h"

#include "base/clock.h"
#include "base/json.h"

#include <math.h>

enum {
    TRACE_ID_DIGITS = 32,
    SPAN_ID_DIGITS = 16
};

/* The envelope's members, before they are decoded. */
struct members {
    struct slice tool, import_path, method_name, executor, job_id, reply_to;
    struct slice timeout, cpu_seconds, expires_at, version, permissions, trace;
    struct slice session_id, stream, webhook, idempotency_key;
};

/* A name is a short string, or a number taken as its digits. An empty one counts as absent. */
static bool read_name(char **name, struct slice value, const char *field, struct error *err)
{
    if (value.size == 0 || json_string_is(value, ""))
        return true;

    AUTO_FREE char *text =
        json_type(value) == JSON_NUMBER ? mem_format("%.*s", SLICE_ARG(value)) : json_to_text(value);

    if (!text || strlen(text) > ENVELOPE_MAX_NAME_BYTES)
        return error_set(err, ERROR_INVALID, "`%s` must be at most %d bytes long, with no NUL", field,
                         ENVELOPE_MAX_NAME_BYTES);
    *name = text;
    text = NULL;
    return true;
}

static bool read_identity(struct envelope *envelope, struct slice permissions, struct error *err)
{
    struct slice session;
    struct slice tenant;
    struct slice user;
    const struct json_field outer[] = {{"session", JSON_OBJECT, &session}};
    const struct json_field inner[] = {
        {"tenant_id", JSON_STRING | JSON_NUMBER, &tenant},
        {"user_id", JSON_STRING | JSON_NUMBER, &user},
    };

    return (json_pick(permissions, outer, ARRAY_SIZE(outer), JSON_ALLOW_OTHERS, err) &&
            json_pick(session, inner, ARRAY_SIZE(inner), JSON_ALLOW_OTHERS, err) &&
            read_name(&envelope->tenant, tenant, "tenant_id", err) &&
            read_name(&envelope->user, user, "user_id", err)) ||
           error_wrap(err, "in `permission_context`");
}

static bool is_hex(const char *text, size_t digits)
{
    return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

/* Takes ai-parrot's members or W3C's `traceparent`. W3C has a malformed context ignored, not refused. */
static char *read_traceparent(struct slice trace)
{
    AUTO_FREE char *header = json_to_text(json_get(trace, "traceparent"));
    AUTO_FREE char *trace_id = json_to_text(json_get(trace, "trace_id"));
    AUTO_FREE char *span_id = json_to_text(json_get(trace, "span_id"));
    struct slice flags = json_get(trace, "trace_flags");

    if (is_hex(trace_id, TRACE_ID_DIGITS) && is_hex(span_id, SPAN_ID_DIGITS))
        return mem_format("00-%s-%s-%s", trace_id, span_id,
                          slice_equal(flags, SLICE("0")) || json_string_is(flags, "00") ? "00" : "01");
    if (!header)
        return NULL;

    AUTO_FREE char *pieces = mem_strdup(header);
    char *rest = pieces;
    bool valid = is_hex(strsep(&rest, "-"), 2) && is_hex(strsep(&rest, "-"), TRACE_ID_DIGITS) &&
                 is_hex(strsep(&rest, "-"), SPAN_ID_DIGITS) && is_hex(rest, 2);

    return valid ? mem_strdup(header) : NULL;
}

static bool read_seconds(double *seconds, struct slice value, const char *field, struct error *err)
{
    if (value.size == 0)
        return true;
    *seconds = json_number(value);
    return (isfinite(*seconds) && *seconds > 0) ||
           error_set(err, ERROR_INVALID, "`%s` must be a finite number above 0", field);
}

static bool read_expiry(struct envelope *envelope, struct slice value, struct error *err)
{
    AUTO_FREE char *text = json_to_text(value);

    if (value.size == 0)
        return true;
    if (!text || !clock_parse(text, &envelope->expires_at_us))
        return error_set(err, ERROR_INVALID,
                         "`expires_at` must be an RFC 3339 time, like 2030-01-31T08:00:00Z");
    envelope->expires_at_us = MAX(envelope->expires_at_us, 1);
    return true;
}

static bool read_webhook(struct envelope *envelope, struct slice value, struct error *err)
{
    if (value.size == 0 || json_string_is(value, ""))
        return true;
    envelope->webhook = json_to_text(value);
    return envelope->webhook || error_set(err, ERROR_INVALID, "`webhook_callback_url` must hold no NUL");
}

static bool decode(struct envelope *envelope, const struct members *members, struct error *err)
{
    if (members->version.size > 0 && json_number(members->version) != 1)
        return error_set(err, ERROR_INVALID, "`envelope_version` must be 1");
    if (!read_name(&envelope->tool, members->tool, "tool", err) ||
        !read_name(&envelope->import_path, members->import_path, "tool_import_path", err))
        return false;
    if (!envelope->tool && !envelope->import_path)
        return error_set(err, ERROR_INVALID, "the envelope needs `tool` or `tool_import_path`");
    if (envelope->arguments.size == 0)
        envelope->arguments = SLICE("{}");
    envelope->has_version = members->version.size > 0;
    envelope->traceparent = read_traceparent(members->trace);

    return read_name(&envelope->method_name, members->method_name, "method_name", err) &&
           read_name(&envelope->executor, members->executor, "executor", err) &&
           read_name(&envelope->idempotency_key, members->idempotency_key, "idempotency_key", err) &&
           read_name(&envelope->session_id, members->session_id, "session_id", err) &&
           read_seconds(&envelope->timeout_seconds, members->timeout, "timeout_seconds", err) &&
           read_seconds(&envelope->cpu_seconds, members->cpu_seconds, "cpu_seconds", err) &&
           read_webhook(envelope, members->webhook, err) && read_expiry(envelope, members->expires_at, err) &&
           read_identity(envelope, members->permissions, err);
}

static bool parse(struct envelope *envelope, struct slice text, struct error *err)
{
    struct members members;
    const struct json_field fields[] = {
        {"tool", JSON_STRING, &members.tool},
        {"arguments", JSON_OBJECT, &envelope->arguments},
        {"tool_import_path", JSON_STRING, &members.import_path},
        {"tool_init_kwargs", JSON_OBJECT, &envelope->init_kwargs},
        {"method_name", JSON_STRING, &members.method_name},
        {"timeout_seconds", JSON_NUMBER, &members.timeout},
        {"cpu_seconds", JSON_NUMBER, &members.cpu_seconds},
        {"permission_context", JSON_OBJECT, &members.permissions},
        {"trace_context", JSON_OBJECT, &members.trace},
        {"webhook_callback_url", JSON_STRING, &members.webhook},
        {"envelope_version", JSON_NUMBER, &members.version},
        {"job_id", JSON_STRING | JSON_NUMBER, &members.job_id},
        {"reply_to", JSON_STRING, &members.reply_to},
        {"executor", JSON_STRING, &members.executor},
        {"session_id", JSON_STRING | JSON_NUMBER, &members.session_id},
        {"stream", JSON_BOOL, &members.stream},
        {"expires_at", JSON_STRING, &members.expires_at},
        {"idempotency_key", JSON_STRING | JSON_NUMBER, &members.idempotency_key},
    };

    if (text.size == 0)
        return error_set(err, ERROR_INVALID, "the request has no envelope");
    if (!json_parse(text, &envelope->json, err))
        return false;
    if (json_type(envelope->json) != JSON_OBJECT)
        return error_set(err, ERROR_INVALID, "the envelope must be a JSON object");

    /* The way back is read whatever else is wrong. */
    bool ok = json_pick(envelope->json, fields, ARRAY_SIZE(fields), JSON_ALLOW_OTHERS, err);

    envelope->streams = json_is_true(members.stream);
    ok = read_name(&envelope->job_id, members.job_id, "job_id", err) && ok;
    ok = read_name(&envelope->reply_to, members.reply_to, "reply_to", err) && ok;
    return ok && decode(envelope, &members, err);
}

bool envelope_parse(struct envelope *envelope, struct slice text, struct error *err)
{
    *envelope = (struct envelope){0};
    if (parse(envelope, text, err))
        return true;
    err->kind = ERROR_BAD_ENVELOPE;
    return false;
}

void envelope_free(struct envelope *envelope)
{
    free(envelope->tool);
    free(envelope->import_path);
    free(envelope->method_name);
    free(envelope->executor);
    free(envelope->job_id);
    free(envelope->reply_to);
    free(envelope->tenant);
    free(envelope->user);
    free(envelope->session_id);
    free(envelope->idempotency_key);
    free(envelope->webhook);
    free(envelope->traceparent);
    *envelope = (struct envelope){0};
}

struct slice envelope_trace_id(const struct envelope *envelope)
{
    return slice_head(slice_after(slice_of(envelope->traceparent), strlen("00-")), TRACE_ID_DIGITS);
}

void envelope_scope_name(const struct envelope *envelope, const char *name, char out[DIGEST_TEXT_SIZE])
{
    AUTO_BUF struct buf text = {0};

    buf_printf(&text, "%s%c%s%c%s", envelope->tenant ?: "", 0, envelope->user ?: "", 0, name);
    digest_text(out, buf_slice(&text));
}
