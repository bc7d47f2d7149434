#include "wire/result.h"

#include "base/clock.h"
#include "base/json.h"
#include "wire/output.h"

/* The members that toolq answers for. A tool's own ToolResult cannot set them. */
static const char *const our_members[] = {"success",   "status",   "result", "error",
                                          "timestamp", "metadata", NULL};
static const char *const our_metadata[] = {
    "job_id",     "trace_id",   "tool",          "rule",
    "executor",   "mode",       "container_id",  "worker",
    "attempt",    "queue_ms",   "run_ms",        "cpu_ms",
    "error_kind", "retryable",  "tool_metadata", "peak_memory_bytes",
    "input_line", "input_hash", "forwarded_to",  "repeat_of",
    NULL,
};

/* What each pool that a call passes through says for itself. */
static const char *const hop_metadata[] = {"job_id", "trace_id", "tool",     "rule",         "executor",
                                           "worker", "attempt",  "queue_ms", "forwarded_to", NULL};

/* The members before `metadata`, as JSON. */
struct verdict {
    enum error_kind kind;
    struct slice status;
    struct slice payload;
    struct slice error;
    struct slice tool_metadata;
};

static bool is_among(struct slice key, const char *const *names)
{
    while (*names && !json_string_is(key, *names))
        names++;
    return *names;
}

/* Copies the members of `object` that are among `names`, or else those that are not. */
static void copy_members(struct buf *out, struct slice object, const char *const *names, bool among)
{
    for (struct json_entry entry = json_entries(object); entry.has_keys && json_next(&entry);) {
        if (is_among(entry.key, names) == among)
            json_put_member(out, &entry);
    }
}

static void put_milliseconds(struct buf *out, const char *name, int64_t us)
{
    json_put_number(out, name, us / US_PER_MS);
    buf_append_byte(out, '.');
    for (int64_t weight = 100; weight > 0; weight /= 10)
        buf_append_byte(out, (char)('0' + us / weight % 10));
}

static void put_slice(struct buf *out, const char *name, struct slice text)
{
    if (text.size == 0)
        return;
    json_key(out, name);
    json_quote(out, text);
}

void result_put_cost(struct buf *out, const struct cost *cost)
{
    put_milliseconds(out, "run_ms", cost->run_us);
    put_milliseconds(out, "cpu_ms", cost->cpu_us);
    json_put_number(out, "peak_memory_bytes", cost->peak_memory_bytes);
}

static void put_facts(struct buf *out, const struct result_facts *facts)
{
    put_slice(out, "job_id", facts->job_id);
    put_slice(out, "trace_id", facts->trace_id);
    put_slice(out, "tool", slice_of(facts->tool));
    put_slice(out, "rule", slice_of(facts->rule));
    put_slice(out, "executor", slice_of(facts->executor));
    put_slice(out, "mode", slice_of(facts->mode));
    put_slice(out, "container_id", slice_of(facts->container_id));
    put_slice(out, "worker", slice_of(facts->worker));
    json_put_number(out, "attempt", facts->attempt);
    put_milliseconds(out, "queue_ms", facts->queue_us);
    if (facts->cost)
        result_put_cost(out, facts->cost);
}

/* Where the tool's metadata uses one of our names, its value moves to `tool_metadata`. */
static void put_tool_metadata(struct buf *out, struct slice metadata)
{
    AUTO_BUF struct buf displaced = {0};

    copy_members(out, metadata, our_metadata, false);
    copy_members(&displaced, metadata, our_metadata, true);
    if (displaced.size == 0)
        return;
    json_put_raw(out, "tool_metadata", SLICE("{"));
    buf_append(out, buf_slice(&displaced));
    buf_append_byte(out, '}');
}

static void put_far_metadata(struct buf *out, struct slice metadata)
{
    copy_members(out, metadata, hop_metadata, false);
    json_put_raw(out, "forwarded_to", SLICE("{"));
    copy_members(out, metadata, hop_metadata, true);
    buf_append_byte(out, '}');
}

/* Either member can tell of failure: ai-parrot's `success` is true unless a tool thinks to set it. */
static struct verdict verdict_of_tool(struct slice tool_result, struct buf *scratch)
{
    struct verdict verdict = {
        .status = json_get(tool_result, "status"),
        .payload = json_get(tool_result, "result"),
        .error = json_get(tool_result, "error"),
        .tool_metadata = json_get(tool_result, "metadata"),
    };
    bool silent = json_type(verdict.error) <= JSON_NULL || json_string_is(verdict.error, "");

    if (json_string_is(verdict.status, "error") ||
        slice_equal(json_get(tool_result, "success"), SLICE("false")))
        verdict.kind = ERROR_TOOL_ERROR;
    if (verdict.kind && silent) {
        verdict.error = SLICE("\"the tool reported a failure, and gave no reason\"");
    } else if (!silent && json_type(verdict.error) != JSON_STRING) {
        json_quote(scratch, verdict.error);
        verdict.error = buf_slice(scratch);
    }
    return verdict;
}

static struct verdict verdict_of(const struct result *result, struct buf *scratch)
{
    if (result->is_pending)
        return (struct verdict){.status = SLICE("\"pending\"")};
    if (result->tool_result.size > 0)
        return verdict_of_tool(result->tool_result, scratch);
    if (!result->failure)
        return (struct verdict){.payload = result->payload};
    json_quote(scratch, slice_of(result->failure->message));
    return (struct verdict){
        .kind = result->failure->kind, .payload = result->payload, .error = buf_slice(scratch)};
}

enum error_kind result_write(struct buf *out, const struct result *result)
{
    AUTO_BUF struct buf scratch = {0};
    struct verdict verdict = verdict_of(result, &scratch);

    if (verdict.kind || json_type(verdict.status) != JSON_STRING)
        verdict.status = verdict.kind ? SLICE("\"error\"") : SLICE("\"success\"");

    buf_reserve(out, result->payload.size + result->tool_result.size + RESULT_OVERHEAD_BYTES / 2);
    buf_append_byte(out, '{');
    json_put_raw(out, "success", verdict.kind ? SLICE("false") : SLICE("true"));
    json_put_raw(out, "status", verdict.status);
    json_put_raw(out, "result", verdict.payload.size > 0 ? verdict.payload : SLICE("null"));
    json_put_raw(out, "error", verdict.error.size > 0 ? verdict.error : SLICE("null"));
    json_put_raw(out, "timestamp", SLICE("\""));
    clock_format(out, clock_wall_us());
    buf_append_byte(out, '"');
    copy_members(out, result->tool_result, our_members, false);

    json_put_raw(out, "metadata", SLICE("{"));
    put_facts(out, &result->facts);
    if (verdict.kind && !(result->is_relayed && json_get(verdict.tool_metadata, "error_kind").size > 0)) {
        json_put_text(out, "error_kind", error_kind_name(verdict.kind));
        json_put_raw(out, "retryable",
                     error_kind_is_retryable(verdict.kind) ? SLICE("true") : SLICE("false"));
    }
    (result->is_relayed ? put_far_metadata : put_tool_metadata)(out, verdict.tool_metadata);
    buf_append(out, SLICE("}}"));
    return verdict.kind;
}

enum error_kind result_kind(struct slice result)
{
    struct slice name = json_get(json_get(result, "metadata"), "error_kind");

    for (enum error_kind kind = ERROR_NONE + 1; kind < ERROR_INVALID; kind++)
        if (json_string_is(name, error_kind_name(kind)))
            return kind;
    return name.size > 0 ? ERROR_TOOL_ERROR : ERROR_NONE;
}

void result_repeat(struct buf *out, struct slice first, struct slice job_id)
{
    static const char *const outer[] = {"metadata", NULL};
    static const char *const inner[] = {"job_id", "repeat_of", NULL};
    struct slice metadata = json_get(first, "metadata");
    struct slice first_id = json_get(metadata, "job_id");

    buf_append_byte(out, '{');
    copy_members(out, first, outer, false);
    json_put_raw(out, "metadata", SLICE("{"));
    put_slice(out, "job_id", job_id);
    json_put_raw(out, "repeat_of", first_id.size > 0 ? first_id : SLICE("null"));
    copy_members(out, metadata, inner, false);
    buf_append(out, SLICE("}}"));
}

bool result_cut(struct buf *out, struct slice result, size_t max_bytes)
{
    struct slice payload = json_get(result, "result");
    size_t before = (size_t)(payload.data - result.data);
    size_t around = result.size - payload.size;

    if (json_type(payload) != JSON_OBJECT) {
        buf_append(out, result);
        return result.size <= max_bytes;
    }
    buf_append(out, slice_head(result, before));

    bool fits = output_fit(out, payload, max_bytes - MIN(max_bytes, around));

    buf_append(out, slice_after(result, before + payload.size));
    return fits;
}

void result_refuse(struct buf *out, struct slice result, const struct error *too_large)
{
    static const char *const replaced[] = {"attempt",   "queue_ms",      "error_kind",
                                           "retryable", "tool_metadata", NULL};
    struct slice metadata = json_get(result, "metadata");
    struct result_facts facts = {
        .attempt = (unsigned)json_number(json_get(metadata, "attempt")),
        .queue_us = (int64_t)(json_number(json_get(metadata, "queue_ms")) * US_PER_MS),
    };

    result_write(out, &(struct result){.failure = too_large, .facts = facts});
    buf_truncate(out, out->size - strlen("}}"));
    for (struct json_entry entry = json_entries(metadata); json_next(&entry);)
        if (is_among(entry.key, our_metadata) && !is_among(entry.key, replaced))
            json_put_member(out, &entry);
    buf_append(out, SLICE("}}"));
}

void result_fit(struct buf *result, size_t max_bytes, bool is_output, const struct error *too_large)
{
    AUTO_BUF struct buf whole = *result;

    *result = (struct buf){0};
    if (is_output && result_cut(result, buf_slice(&whole), max_bytes))
        return;
    buf_clear(result);
    result_refuse(result, buf_slice(&whole), too_large);
}
