#include "base/json.h"
#include "sandbox/process.h"

/* Linux refuses a longer argument or variable. */
enum {
    MAX_WORD_BYTES = 128 * 1024 - 1
};

void process_request_each(struct buf *request, enum frame_type type, const struct strlist *values)
{
    for (size_t i = 0; i < values->count; i++)
        frame_put(request, type, 0, slice_of(values->items[i]));
}

static bool request_word(struct buf *request, enum frame_type type, struct slice word, const char *field,
                         struct error *err)
{
    if (slice_has(word, '\0'))
        return error_set(err, ERROR_INVALID, "`%s` cannot hold a NUL: pass such data in `stdin` or `files`",
                         field);
    if (word.size > MAX_WORD_BYTES)
        return error_set(err, ERROR_TOO_LARGE,
                         "`%s` has a string of %zu bytes, and Linux takes %d: pass it in `stdin` or `files`",
                         field, word.size, MAX_WORD_BYTES);
    frame_put(request, type, 0, word);
    return true;
}

bool process_request_text(struct buf *request, enum frame_type type, struct slice string, const char *field,
                          struct error *err)
{
    AUTO_BUF struct buf text = {0};

    if (!json_expect(string, JSON_STRING, slice_of(field), err))
        return false;
    json_unquote(&text, string);
    return request_word(request, type, buf_slice(&text), field, err);
}

static bool request_variable(struct buf *request, const struct json_entry *variable, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    json_unquote(&text, variable->key);
    if (text.size == 0 || slice_has(buf_slice(&text), '='))
        return error_set(err, ERROR_INVALID, "a name in `env` is empty or holds '='");
    if (!json_expect(variable->value, JSON_STRING | JSON_NUMBER, buf_slice(&text), err))
        return error_wrap(err, "in `env`");
    buf_append_byte(&text, '=');
    if (json_type(variable->value) == JSON_STRING)
        json_unquote(&text, variable->value);
    else
        buf_append(&text, variable->value);
    return request_word(request, FRAME_ENV, buf_slice(&text), "env", err);
}

bool process_request_env(struct buf *request, const struct envelope *envelope, const struct spec *spec,
                         struct slice env, struct error *err)
{
    if (envelope->streams)
        frame_put(request, FRAME_ENV, 0, SLICE("PYTHONUNBUFFERED=1"));
    process_request_each(request, FRAME_ENV, &spec->env);
    if (envelope->traceparent) {
        AUTO_FREE char *variable = mem_format("TRACEPARENT=%s", envelope->traceparent);

        frame_put(request, FRAME_ENV, 0, slice_of(variable));
    }
    for (struct json_entry variable = json_entries(env); json_next(&variable);)
        if (!request_variable(request, &variable, err))
            return false;
    return true;
}

void process_request_stdin(struct buf *request, struct slice string)
{
    AUTO_BUF struct buf bytes = {0};

    if (string.size == 0)
        return;
    json_unquote(&bytes, string);
    frame_put(request, FRAME_STDIN, 0, buf_slice(&bytes));
}
