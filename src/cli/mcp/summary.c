#include "cli/mcp/summary.h"

#include "base/encoding.h"
#include "base/json.h"

/* What the models' APIs accept. A client that is sent more can be left with a conversation that it cannot
 * continue. */
enum {
    MAX_IMAGES = 20,
    MAX_IMAGE_BYTES = 5 * 1000 * 1000 / 4 * 3,
};

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Keeps the head and the tail, in whole characters. */
static void append_text(struct buf *out, struct slice string, size_t max_bytes)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf kept = {0};

    json_unquote(&text, string);
    if (text.size <= max_bytes) {
        json_quote(out, buf_slice(&text));
        return;
    }

    size_t head = max_bytes / 2;
    size_t tail = text.size - head;

    while (head > 0 && is_continuation(text.data[head]))
        head--;
    while (tail < text.size && is_continuation(text.data[tail]))
        tail++;
    buf_append(&kept, slice_head(buf_slice(&text), head));
    buf_printf(&kept, "\n[%zu bytes are left out here: ask for a smaller part]\n", tail - head);
    buf_append(&kept, slice_after(buf_slice(&text), tail));
    json_quote(out, buf_slice(&kept));
}

static const char *image_type(struct slice bytes)
{
    if (slice_starts_with(bytes, SLICE("\x89PNG\r\n\x1A\n")))
        return "image/png";
    if (slice_starts_with(bytes, SLICE("\xFF\xD8\xFF")))
        return "image/jpeg";
    if (slice_starts_with(bytes, SLICE("GIF87a")) || slice_starts_with(bytes, SLICE("GIF89a")))
        return "image/gif";
    if (slice_starts_with(bytes, SLICE("RIFF")) && slice_starts_with(slice_after(bytes, 8), SLICE("WEBP")))
        return "image/webp";
    return NULL;
}

/* Appends a string that stands for the data, which is also shown if it is a whole image. */
static void append_binary(struct summary *summary, struct slice base64, bool is_whole)
{
    AUTO_FREE char *encoded = json_to_text(base64);
    AUTO_BUF struct buf bytes = {0};
    const char *type = base64_decode(&bytes, slice_of(encoded)) ? image_type(buf_slice(&bytes)) : NULL;
    struct buf *images = &summary->images;

    if (!type) {
        buf_printf(&summary->json, "\"[%zu bytes that are not text]\"", bytes.size);
    } else if (!is_whole || bytes.size > MAX_IMAGE_BYTES) {
        buf_printf(&summary->json, "\"[%s, too large to show, or only a part of one]\"", type);
    } else if (summary->image_count == MAX_IMAGES) {
        buf_printf(&summary->json, "\"[%s, not shown: a call shows %d at most]\"", type, MAX_IMAGES);
    } else {
        buf_printf(&summary->json, "\"[%s, shown as image %zu]\"", type, ++summary->image_count);
        buf_printf(images, ",{\"type\":\"image\",\"mimeType\":\"%s\"", type);
        json_put_raw(images, "data", base64);
        buf_append_byte(images, '}');
    }
}

static void put_key(struct buf *out, struct slice quoted)
{
    json_comma(out);
    buf_append(out, quoted);
    buf_append_byte(out, ':');
}

/* Returns false if entries had to be left out. */
static bool append_files(struct summary *summary, struct slice files, size_t max_bytes)
{
    struct buf *out = &summary->json;
    struct json_entry file = json_entries(files);
    size_t limit = out->size + max_bytes;
    bool has_more;

    buf_append_byte(out, '{');
    while ((has_more = json_next(&file)) && out->size < limit) {
        put_key(out, file.key);
        if (json_type(file.value) == JSON_STRING)
            append_text(out, file.value, max_bytes);
        else
            append_binary(summary, json_get(file.value, "base64"), true);
    }
    buf_append_byte(out, '}');
    return !has_more;
}

/* Likewise. */
static bool append_list(struct buf *out, struct slice list, size_t max_bytes)
{
    struct json_entry item = json_entries(list);
    size_t limit = out->size + max_bytes;
    bool has_more;

    buf_append_byte(out, '[');
    while ((has_more = json_next(&item)) && out->size < limit) {
        json_comma(out);
        buf_append(out, item.value);
    }
    buf_append_byte(out, ']');
    return !has_more;
}

static bool is_left_out(const struct json_entry *member)
{
    return json_type(member->value) == JSON_NULL || json_string_is(member->key, "truncated") ||
           json_string_is(member->key, "stdout_base64") || json_string_is(member->key, "stderr_base64");
}

static void put_payload(struct summary *summary, struct slice payload, size_t max_bytes)
{
    struct buf *out = &summary->json;
    bool is_whole = !json_is_true(json_get(payload, "truncated"));

    for (struct json_entry member = json_entries(payload); member.has_keys && json_next(&member);) {
        if (is_left_out(&member))
            continue;
        put_key(out, member.key);
        if (json_type(member.value) == JSON_STRING)
            append_text(out, member.value, max_bytes);
        else if (json_type(member.value) == JSON_ARRAY)
            is_whole &= append_list(out, member.value, max_bytes);
        else if (json_string_is(member.key, "content"))
            append_binary(summary, json_get(member.value, "base64"), is_whole);
        else if (json_string_is(member.key, "files"))
            is_whole &= append_files(summary, member.value, max_bytes);
        else
            buf_append(out, member.value);
    }
    if (!is_whole)
        json_put_raw(out, "truncated", SLICE("true"));
}

static void put_failure(struct buf *out, struct slice tool_result)
{
    AUTO_FREE char *kind = json_to_text(json_get(json_get(tool_result, "metadata"), "error_kind"));
    AUTO_FREE char *message = json_to_text(json_get(tool_result, "error"));
    AUTO_BUF struct buf text = {0};

    buf_append_text(&text, message ? message : "the call failed, and gave no reason");
    if (kind && strcmp(kind, error_kind_name(ERROR_SESSION_LOST)) == 0)
        buf_append_text(&text,
                        ".\nIts files, variables and processes are gone, and every call will fail like this "
                        "one. To go on, call the tool `session_close`, then set up again what you need.");
    json_put_text(out, "error_kind", kind);
    json_put_text(out, "error", buf_text(&text));
}

void summary_make(struct summary *summary, struct slice tool_result, size_t max_bytes)
{
    summary->is_error = !json_is_true(json_get(tool_result, "success"));
    buf_append_byte(&summary->json, '{');
    if (summary->is_error)
        put_failure(&summary->json, tool_result);
    put_payload(summary, json_get(tool_result, "result"), max_bytes);
    buf_append_byte(&summary->json, '}');
}

void summary_free(struct summary *summary)
{
    buf_free(&summary->json);
    buf_free(&summary->images);
}
