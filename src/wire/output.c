#include "wire/output.h"

#include "base/encoding.h"
#include "base/json.h"
#include "base/utf8.h"

/* The members that hold some bytes: as text, and in base64 too if they are not UTF-8. */
struct names {
    const char *text;
    const char *exact;
};

static const struct names names[] = {
    [OUTPUT_STDOUT] = {"stdout", "stdout_base64"},
    [OUTPUT_STDERR] = {"stderr", "stderr_base64"},
};
static const struct names event_names = {"data", "data_base64"};

static void put_bytes(struct buf *out, const struct names *members, struct slice bytes)
{
    json_key(out, members->text);
    if (json_quote(out, bytes))
        return;
    json_put_raw(out, members->exact, SLICE("\""));
    base64_encode(out, bytes);
    buf_append_byte(out, '"');
}

static void read_bytes(struct buf *out, struct slice object, const struct names *members)
{
    AUTO_BUF struct buf text = {0};
    struct slice encoded = json_get(object, members->exact);
    struct slice string = encoded.size > 0 ? encoded : json_get(object, members->text);

    if (json_type(string) != JSON_STRING)
        return;
    json_unquote(&text, string);
    if (encoded.size == 0 || !base64_decode(out, buf_slice(&text)))
        buf_append(out, buf_slice(&text));
}

void output_put(struct buf *out, enum output_stream stream, struct slice head, struct slice tail)
{
    AUTO_BUF struct buf joined = {0};

    if (tail.size > 0) {
        buf_append(&joined, utf8_without_stub(head));
        buf_append(&joined, utf8_without_remnant(tail));
    }
    put_bytes(out, &names[stream], tail.size > 0 ? buf_slice(&joined) : head);
}

void output_read(struct buf *out, struct slice run, enum output_stream stream)
{
    read_bytes(out, run, &names[stream]);
}

void output_write_event(struct buf *out, const struct output_event *event)
{
    buf_append_byte(out, '{');
    json_put_text(out, "stream", names[event->stream].text);
    json_put_number(out, "offset", event->offset);
    put_bytes(out, &event_names, event->data);
    json_put_number(out, "attempt", event->attempt);
    if (event->case_index != OUTPUT_NO_CASE)
        json_put_number(out, "case", event->case_index);
    buf_append_byte(out, '}');
}

static bool read_count(int64_t *count, struct slice value)
{
    double number = json_type(value) == JSON_NUMBER ? json_number(value) : -1;

    if (!(number >= 0 && number <= (double)OUTPUT_MAX_OFFSET))
        return false;
    *count = (int64_t)number;
    return true;
}

bool output_read_event(struct output_event *event, struct slice text, struct buf *data)
{
    struct slice object;
    struct error err;

    if (!json_parse(text, &object, &err))
        return false;

    struct slice stream = json_get(object, "stream");

    read_bytes(data, object, &event_names);
    event->data = buf_slice(data);
    event->stream = json_string_is(stream, names[OUTPUT_STDERR].text) ? OUTPUT_STDERR : OUTPUT_STDOUT;
    if (!read_count(&event->case_index, json_get(object, "case")))
        event->case_index = OUTPUT_NO_CASE;
    return json_string_is(stream, names[event->stream].text) &&
           read_count(&event->offset, json_get(object, "offset")) &&
           read_count(&event->attempt, json_get(object, "attempt"));
}

/* One try at making a payload fit. */
struct cutting {
    size_t limit;   /* the bytes that each stream may keep */
    size_t longest; /* the most that one did keep */
    size_t written; /* what all of them came to as JSON */
};

/* Returns whether it had to cut. */
static bool put_cut_stream(struct buf *out, struct slice run, enum output_stream stream,
                           struct cutting *cutting)
{
    AUTO_BUF struct buf whole = {0};
    size_t limit = cutting->limit;
    size_t start = out->size;

    output_read(&whole, run, stream);

    struct slice bytes = buf_slice(&whole);

    if (bytes.size <= limit)
        output_put(out, stream, bytes, SLICE(""));
    else
        output_put(out, stream, slice_head(bytes, limit / 2),
                   slice_after(bytes, bytes.size - (limit - limit / 2)));
    cutting->longest = MAX(cutting->longest, MIN(bytes.size, limit));
    cutting->written += out->size - start;
    return bytes.size > limit;
}

static bool is_rewritten(struct slice key)
{
    return json_string_is(key, names[OUTPUT_STDOUT].exact) ||
           json_string_is(key, names[OUTPUT_STDERR].exact) || json_string_is(key, "truncated");
}

/* Copies a payload with each stream cut. One from another pool may have any shape. */
static void put_cut(struct buf *out, struct slice run, struct cutting *cutting)
{
    bool truncated = json_is_true(json_get(run, "truncated"));

    if (json_type(run) != JSON_OBJECT) {
        buf_append(out, run);
        return;
    }
    buf_append_byte(out, '{');
    for (struct json_entry member = json_entries(run); json_next(&member);) {
        if (json_string_is(member.key, names[OUTPUT_STDOUT].text)) {
            truncated |= put_cut_stream(out, run, OUTPUT_STDOUT, cutting);
        } else if (json_string_is(member.key, names[OUTPUT_STDERR].text)) {
            truncated |= put_cut_stream(out, run, OUTPUT_STDERR, cutting);
        } else if (json_string_is(member.key, "cases") && json_type(member.value) == JSON_ARRAY) {
            json_put_raw(out, "cases", SLICE("["));
            for (struct json_entry item = json_entries(member.value); json_next(&item);) {
                json_comma(out);
                put_cut(out, item.value, cutting);
            }
            buf_append_byte(out, ']');
        } else if (!is_rewritten(member.key)) {
            json_put_member(out, &member);
        }
    }
    if (truncated)
        json_put_raw(out, "truncated", SLICE("true"));
    buf_append_byte(out, '}');
}

bool output_fit(struct buf *out, struct slice payload, size_t max_bytes)
{
    size_t start = out->size;

    /* Escapes make the size hard to foretell, so aim a little low, and look again. */
    for (size_t limit = MIN(payload.size, max_bytes);;) {
        struct cutting cutting = {.limit = limit};

        buf_truncate(out, start);
        put_cut(out, payload, &cutting);

        size_t size = out->size - start;

        if (size <= max_bytes || cutting.longest == 0)
            return size <= max_bytes;

        size_t room = cutting.written - MIN(cutting.written, size - max_bytes);

        limit = (size_t)(0.9 * (double)cutting.longest * (double)room / (double)cutting.written);
    }
}
