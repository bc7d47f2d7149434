#include "cli/batch/input.h"

#include "base/json_scan.h"
#include "wire/envelope.h"

static struct slice skip_space(struct slice text)
{
    return slice_after(text, (size_t)(json_skip_space(text.data, text.data + text.size) - text.data));
}

bool input_check_form(const struct lines *input, const struct line *first, struct error *err)
{
    struct slice text = skip_space(first->text);
    struct slice rest = skip_space(slice_after(text, 1));

    if (slice_starts_with(text, SLICE("\xFF\xFE")) || slice_starts_with(text, SLICE("\xFE\xFF")) ||
        slice_has(slice_head(text, 2), '\0'))
        return error_set(
            err, ERROR_INVALID,
            "%s seems to be UTF-16: save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`",
            input->name);
    if (slice_starts_with(text, SLICE("[")) && (rest.size == 0 || slice_has(SLICE("{]"), rest.data[0])))
        return error_set(
            err, ERROR_INVALID,
            "%s is a JSON array, and a batch has one envelope a line: convert it with `jq -c '.[]'`",
            input->name);
    if (slice_equal(text, SLICE("{")))
        return error_set(err, ERROR_INVALID,
                         "%s spreads an envelope over several lines, and a batch has one a line: convert it "
                         "with `jq -c .`",
                         input->name);
    return true;
}

/* The parser saw one line, and takes it for the first. */
static bool name_line(struct error *err, size_t number)
{
    const struct slice position = SLICE("invalid JSON at line 1, ");

    if (slice_starts_with(slice_of(err->message), position))
        error_set(err, err->kind, "invalid JSON at %s", err->message + position.size);
    return error_wrap(err, "line %zu", number);
}

bool input_check_line(const struct lines *input, const struct line *line, char **job_id, struct error *err)
{
    struct envelope envelope;

    *job_id = NULL;
    if (line->too_long)
        return error_set(err, ERROR_TOO_LARGE,
                         "line %zu: the envelope is over the `max_envelope_bytes` of %zu", line->number,
                         input->limit);

    bool ok = envelope_parse(&envelope, line->text, err);

    *job_id = envelope.job_id;
    envelope.job_id = NULL;
    envelope_free(&envelope);
    return ok || name_line(err, line->number);
}
