#include "cli/mcp/content.h"

#include "base/json.h"
#include "cli/mcp/summary.h"

static void append_value(struct buf *text, struct slice value)
{
    if (json_type(value) == JSON_STRING)
        json_unquote(text, value);
    else
        buf_append(text, value);
}

static void start_line(struct buf *text)
{
    if (text->size > 0 && text->data[text->size - 1] != '\n')
        buf_append_byte(text, '\n');
}

/* `heading` is a JSON string, or absent. */
static void append_passage(struct buf *text, struct slice heading, struct slice body)
{
    if (json_string_is(body, ""))
        return;
    start_line(text);
    if (heading.size > 0) {
        buf_append_byte(text, '[');
        json_unquote(text, heading);
        buf_append_text(text, "]\n");
    }
    append_value(text, body);
}

/* As grep prints it: PATH:LINE:TEXT, with dashes for a line that is only context. */
static void append_match(struct buf *text, struct slice match)
{
    const char *separator = json_is_true(json_get(match, "context")) ? "-" : ":";
    size_t count = 0;

    for (struct json_entry part = json_entries(match); json_next(&part);) {
        if (json_type(part.value) == JSON_BOOL)
            continue;
        buf_append_text(text, count++ > 0 ? separator : "");
        append_value(text, part.value);
    }
    if (json_is_true(json_get(match, "cut")))
        buf_append_text(text, " [cut]");
}

static void append_matches(struct buf *text, struct slice matches)
{
    size_t count = 0;

    for (struct json_entry match = json_entries(matches); json_next(&match); count++) {
        start_line(text);
        if (json_type(match.value) == JSON_OBJECT)
            append_match(text, match.value);
        else
            append_value(text, match.value);
    }
    if (count == 0)
        buf_append_text(text, "[no matches]");
}

static void append_fact(struct buf *facts, const struct json_entry *member)
{
    buf_append_text(facts, facts->size > 0 ? ", " : "[");
    json_unquote(facts, member->key);
    buf_append_text(facts, ": ");
    append_value(facts, member->value);
}

/* What the tool put out comes first and as it is. One last line has the other facts. */
static void write_text(struct buf *text, struct slice summary)
{
    AUTO_BUF struct buf facts = {0};
    bool just_exited = json_string_is(json_get(summary, "error_kind"), error_kind_name(ERROR_EXIT));

    for (struct json_entry member = json_entries(summary); json_next(&member);) {
        if (json_string_is(member.key, "error") || (just_exited && json_string_is(member.key, "error_kind")))
            continue;
        if (json_string_is(member.key, "stdout") || json_string_is(member.key, "content"))
            append_passage(text, SLICE(""), member.value);
        else if (json_string_is(member.key, "stderr"))
            append_passage(text, member.key, member.value);
        else if (json_string_is(member.key, "matches"))
            append_matches(text, member.value);
        else if (!json_string_is(member.key, "files"))
            append_fact(&facts, &member);
    }
    for (struct json_entry file = json_entries(json_get(summary, "files")); json_next(&file);)
        append_passage(text, file.key, file.value);
    if (!just_exited && json_get(summary, "error").size > 0)
        append_passage(text, SLICE("\"error\""), json_get(summary, "error"));
    if (facts.size > 0) {
        start_line(text);
        buf_append(text, buf_slice(&facts));
        buf_append_byte(text, ']');
    }
    if (text->size == 0)
        buf_append_text(text, "[done]");
}

void content_put(struct buf *out, struct slice tool_result, size_t max_text_bytes, bool structured)
{
    CLEANUP(summary_free) struct summary summary = {0};
    AUTO_BUF struct buf text = {0};

    summary_make(&summary, tool_result, max_text_bytes);
    write_text(&text, buf_slice(&summary.json));
    json_put_raw(out, "content", SLICE("[{\"type\":\"text\",\"text\":"));
    json_quote(out, buf_slice(&text));
    buf_append_byte(out, '}');
    buf_append(out, buf_slice(&summary.images));
    buf_append_byte(out, ']');
    if (structured)
        json_put_raw(out, "structuredContent", buf_slice(&summary.json));
    json_put_raw(out, "isError", summary.is_error ? SLICE("true") : SLICE("false"));
}
