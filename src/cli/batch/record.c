#include "cli/batch/record.h"

#include "base/json.h"

#include <uthash.h>

enum {
    LONG_LINE_HASHED_BYTES = 64
};

static const double HIGHEST_LINE = 1e15;

struct origin origin_of(const struct line *line)
{
    struct slice text = line->too_long ? slice_head(line->text, LONG_LINE_HASHED_BYTES) : line->text;
    unsigned hash;

    HASH_JEN(text.data, text.size, hash);
    return (struct origin){line->number, hash};
}

/* Gives 0 for a number that is absent or out of range. */
static uint64_t read_whole(struct slice value, double highest)
{
    double number = value.size > 0 ? json_number(value) : 0;

    return number >= 0 && number <= highest ? (uint64_t)number : 0;
}

bool record_parse(struct record *record, struct slice text, struct error *err)
{
    struct slice retryable, line, hash;
    const struct json_field outer[] = {{"metadata", JSON_OBJECT, &record->metadata}};
    const struct json_field inner[] = {
        {"job_id", JSON_STRING, &record->job_id}, {"error_kind", JSON_STRING, &record->kind},
        {"retryable", JSON_BOOL, &retryable},     {"input_line", JSON_NUMBER, &line},
        {"input_hash", JSON_NUMBER, &hash},
    };

    *record = (struct record){0};
    if (!json_parse(text, &record->json, err) ||
        !json_expect(record->json, JSON_OBJECT, SLICE("result"), err) ||
        !json_pick(record->json, outer, ARRAY_SIZE(outer), JSON_ALLOW_OTHERS, err) ||
        !json_pick(record->metadata, inner, ARRAY_SIZE(inner), JSON_ALLOW_OTHERS, err))
        return false;
    record->retryable = json_is_true(retryable);
    record->origin = (struct origin){read_whole(line, HIGHEST_LINE), (uint32_t)read_whole(hash, UINT32_MAX)};
    return record->job_id.size > 0 || error_set(err, ERROR_INVALID, "it has no `metadata.job_id`");
}

bool record_may_begin(struct slice text)
{
    const struct slice opening = SLICE("{\"success\":");
    struct slice whole;
    struct error err;

    return slice_starts_with(text, slice_head(opening, text.size)) && !json_parse(text, &whole, &err);
}

static void append_range(struct buf *out, const char *from, const char *to)
{
    json_append_on_one_line(out, (struct slice){from, (size_t)(to - from)});
}

void record_write(struct buf *out, const struct record *result, struct origin origin, const char *job_id)
{
    const char *copied = result->json.data;
    const char *closing_brace = result->metadata.data + result->metadata.size - 1;

    if (job_id) {
        append_range(out, copied, result->job_id.data);
        json_quote(out, slice_of(job_id));
        copied = result->job_id.data + result->job_id.size;
    }
    append_range(out, copied, closing_brace);
    json_put_number(out, "input_line", (int64_t)origin.line);
    json_put_number(out, "input_hash", origin.hash);
    append_range(out, closing_brace, result->json.data + result->json.size);
}
