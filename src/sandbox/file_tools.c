/* The file tools, as far as the worker has a part in them: it checks their arguments. */
#include "base/json.h"
#include "sandbox/files.h"
#include "sandbox/process.h"
#include "wire/file_order.h"

#include <math.h>

enum {
    DEFAULT_MATCHES = 1000,
    MAX_PATTERN_BYTES = 32 * 1024,
};

#define MAX_NUMBER 0x1p53

/* An order, and the memory for its texts. */
struct draft {
    struct file_options options;
    struct buf texts[FILE_TEXTS];
};

static void draft_free(struct draft *draft)
{
    for (size_t i = 0; i < FILE_TEXTS; i++)
        buf_free(&draft->texts[i]);
}

#define AUTO_DRAFT CLEANUP(draft_free)

/* Leaves `out` if the argument is absent. */
static bool take_number(uint64_t *out, struct slice value, const char *name, int least, struct error *err)
{
    if (value.size == 0)
        return true;

    double number = json_number(value);

    if (!(number >= least && number <= MAX_NUMBER && number == floor(number)))
        return error_set(err, ERROR_INVALID, "`%s` must be a whole number, %d or more", name, least);
    *out = (uint64_t)number;
    return true;
}

static bool take_text(struct buf *out, struct slice value, const char *name, struct error *err)
{
    if (!json_expect(value, JSON_STRING, slice_of(name), err))
        return false;
    json_unquote(out, value);
    return true;
}

static bool take_path(struct buf *out, struct slice value, const char *name, struct error *err)
{
    return json_expect(value, JSON_STRING, slice_of(name), err) &&
           (files_read_path(out, value, err) || error_wrap(err, "in `%s`", name));
}

static bool take_optional_path(struct buf *out, struct slice value, const char *name, struct error *err)
{
    return value.size == 0 || json_string_is(value, "") || take_path(out, value, name, err);
}

static bool request_order(struct call *call, const struct draft *draft, const struct spec *spec)
{
    struct file_order order = {.options = draft->options};
    uint64_t room = call->run.max_file_bytes - MIN(call->run.max_file_bytes / 2, RESULT_OVERHEAD_BYTES);
    AUTO_BUF struct buf encoded = {0};

    for (size_t i = 0; i < FILE_TEXTS; i++)
        order.texts[i] = buf_slice(&draft->texts[i]);
    order.texts[FILE_WORKDIR] = slice_of(spec->workdir);
    order.options.max_bytes = MAX(MIN(call->run.max_output_bytes, room / JSON_WORST_GROWTH), 1);
    file_order_encode(&encoded, &order);
    frame_put(&call->request, FRAME_STDIN, 0, buf_slice(&encoded));
    call->run.flags |= RUN_FILE_TOOL;
    return true;
}

static bool prepare_read(struct call *call, const struct envelope *envelope, const struct spec *spec,
                         struct error *err)
{
    AUTO_DRAFT struct draft draft = {.options = {.action = FILE_READ, .limit = UINT64_MAX}};
    struct file_options *options = &draft.options;
    struct slice path, offset, byte_offset, limit;
    const struct json_field fields[] = {
        {"path", JSON_STRING, &path},
        {"offset", JSON_NUMBER, &offset},
        {"byte_offset", JSON_NUMBER, &byte_offset},
        {"limit", JSON_NUMBER, &limit},
    };

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err))
        return false;
    options->by_bytes = byte_offset.size > 0;
    if (options->by_bytes && offset.size > 0)
        return error_set(err, ERROR_INVALID, "give `offset` or `byte_offset`, not both");
    return take_path(&draft.texts[FILE_PATH], path, "path", err) &&
           take_number(&options->offset, offset, "offset", 0, err) &&
           take_number(&options->byte_offset, byte_offset, "byte_offset", 0, err) &&
           take_number(&options->limit, limit, "limit", 1, err) && request_order(call, &draft, spec);
}

static bool prepare_write(struct call *call, const struct envelope *envelope, const struct spec *spec,
                          struct error *err)
{
    AUTO_DRAFT struct draft draft = {.options.action = FILE_WRITE};
    struct slice path, content, append;
    const struct json_field fields[] = {
        {"path", JSON_STRING, &path},
        {"content", JSON_STRING | JSON_OBJECT, &content},
        {"append", JSON_BOOL, &append},
    };

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !take_path(&draft.texts[FILE_PATH], path, "path", err))
        return false;
    if (!files_read_content(&draft.texts[FILE_CONTENT], &draft.options.mode, content, err))
        return error_wrap(err, "in `content`");
    draft.options.force_mode = json_type(json_get(content, "mode")) == JSON_STRING;
    draft.options.append = json_is_true(append);
    return request_order(call, &draft, spec);
}

static bool prepare_edit(struct call *call, const struct envelope *envelope, const struct spec *spec,
                         struct error *err)
{
    AUTO_DRAFT struct draft draft = {.options.action = FILE_EDIT};
    struct slice path, old_string, new_string, replace_all;
    const struct json_field fields[] = {
        {"path", JSON_STRING, &path},
        {"old_string", JSON_STRING, &old_string},
        {"new_string", JSON_STRING, &new_string},
        {"replace_all", JSON_BOOL, &replace_all},
    };

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !take_path(&draft.texts[FILE_PATH], path, "path", err) ||
        !take_text(&draft.texts[FILE_SOUGHT], old_string, "old_string", err) ||
        !take_text(&draft.texts[FILE_CONTENT], new_string, "new_string", err))
        return false;
    if (draft.texts[FILE_SOUGHT].size == 0)
        return error_set(err, ERROR_INVALID,
                         "`old_string` is empty: give the text to replace, or use `write_file`");
    draft.options.replace_all = json_is_true(replace_all);
    return request_order(call, &draft, spec);
}

static bool take_output_mode(enum grep_mode *mode, struct slice value, struct error *err)
{
    if (json_string_is(value, "files_with_matches"))
        *mode = GREP_FILES;
    else if (json_string_is(value, "count"))
        *mode = GREP_COUNT;
    else if (value.size > 0 && !json_string_is(value, "content"))
        return error_set(err, ERROR_INVALID,
                         "`output_mode` must be \"content\", \"files_with_matches\" or \"count\"");
    return true;
}

static bool prepare_grep(struct call *call, const struct envelope *envelope, const struct spec *spec,
                         struct error *err)
{
    AUTO_DRAFT struct draft draft = {.options = {.action = FILE_GREP, .limit = DEFAULT_MATCHES}};
    struct file_options *options = &draft.options;
    struct slice pattern, path, glob, exclude, ignore_case, literal, mode, context, before, after, limit;
    const struct json_field fields[] = {
        {"pattern", JSON_STRING, &pattern},
        {"path", JSON_STRING, &path},
        {"glob", JSON_STRING, &glob},
        {"exclude", JSON_STRING, &exclude},
        {"ignore_case", JSON_BOOL, &ignore_case},
        {"literal", JSON_BOOL, &literal},
        {"output_mode", JSON_STRING, &mode},
        {"context", JSON_NUMBER, &context},
        {"before", JSON_NUMBER, &before},
        {"after", JSON_NUMBER, &after},
        {"limit", JSON_NUMBER, &limit},
    };

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !take_text(&draft.texts[FILE_SOUGHT], pattern, "pattern", err) ||
        !take_number(&options->before, context, "context", 0, err))
        return false;
    if (draft.texts[FILE_SOUGHT].size > MAX_PATTERN_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "`pattern` may have %d bytes at most", MAX_PATTERN_BYTES);
    options->after = options->before;
    options->ignore_case = json_is_true(ignore_case);
    options->literal = json_is_true(literal);
    return take_optional_path(&draft.texts[FILE_PATH], path, "path", err) &&
           take_optional_path(&draft.texts[FILE_INCLUDE], glob, "glob", err) &&
           take_optional_path(&draft.texts[FILE_EXCLUDE], exclude, "exclude", err) &&
           take_output_mode(&options->output_mode, mode, err) &&
           take_number(&options->before, before, "before", 0, err) &&
           take_number(&options->after, after, "after", 0, err) &&
           take_number(&options->limit, limit, "limit", 1, err) && request_order(call, &draft, spec);
}

static bool prepare_glob(struct call *call, const struct envelope *envelope, const struct spec *spec,
                         struct error *err)
{
    AUTO_DRAFT struct draft draft = {.options = {.action = FILE_GLOB, .limit = DEFAULT_MATCHES}};
    struct slice pattern, path, exclude, hidden, limit;
    const struct json_field fields[] = {
        {"pattern", JSON_STRING, &pattern}, {"path", JSON_STRING, &path},
        {"exclude", JSON_STRING, &exclude}, {"hidden", JSON_BOOL, &hidden},
        {"limit", JSON_NUMBER, &limit},
    };

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err))
        return false;
    draft.options.hidden = json_is_true(hidden);
    return take_path(&draft.texts[FILE_INCLUDE], pattern, "pattern", err) &&
           take_optional_path(&draft.texts[FILE_PATH], path, "path", err) &&
           take_optional_path(&draft.texts[FILE_EXCLUDE], exclude, "exclude", err) &&
           take_number(&draft.options.limit, limit, "limit", 1, err) && request_order(call, &draft, spec);
}

static void conclude(const struct call *call, const struct spec *spec, size_t max_bytes,
                     struct answer *answer)
{
    struct buf *out = &answer->payload;
    struct slice result;

    if (!process_ran_to_its_end(call, spec, &answer->failure) ||
        !process_block(call, &result, &answer->failure))
        return;
    buf_append(out, slice_head(result, result.size - 1));
    if (call->outcome.files) {
        json_key(out, "content");
        files_describe_content(out, buf_slice(&call->outcome.files->content), NULL);
    }
    buf_append_byte(out, '}');
    if (out->size > max_bytes) {
        error_set(&answer->failure, ERROR_TOO_LARGE,
                  "the result has %zu bytes, and there is room for %zu: raise `max_result_bytes`", out->size,
                  max_bytes);
        buf_free(out);
    }
}

const struct tool read_file_tool = {.prepare = prepare_read, .conclude = conclude};
const struct tool write_file_tool = {.prepare = prepare_write, .conclude = conclude};
const struct tool edit_file_tool = {.prepare = prepare_edit, .conclude = conclude};
const struct tool grep_tool = {.prepare = prepare_grep, .conclude = conclude};
const struct tool glob_tool = {.prepare = prepare_glob, .conclude = conclude};
