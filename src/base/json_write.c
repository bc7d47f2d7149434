/* Writing JSON text. */
#include "base/json.h"
#include "base/json_scan.h"
#include "base/utf8.h"

static void escape(struct buf *out, unsigned char byte)
{
    static const char letters[128] = {
        ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};
    static const char hex[] = "0123456789abcdef";

    if (letters[byte])
        buf_append(out, (struct slice){(char[]){'\\', letters[byte]}, 2});
    else
        buf_append(out, (struct slice){(char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 0xF]}, 6});
}

bool json_quote(struct buf *out, struct slice text)
{
    const char *copied = text.size > 0 ? text.data : "";
    const char *end = copied + text.size;
    bool exact = true;

    buf_reserve(out, text.size + 2);
    buf_append_byte(out, '"');
    for (const char *at = copied; (at = json_skip_plain(at, end)) < end;) {
        int length = utf8_measure((struct slice){at, (size_t)(end - at)});

        if (length > 1) {
            at += length;
            continue;
        }
        buf_append(out, (struct slice){copied, (size_t)(at - copied)});
        if (length == 1) {
            escape(out, (unsigned char)*at);
        } else {
            buf_append(out, SLICE(UTF8_REPLACEMENT));
            exact = false;
        }
        at += abs(length);
        copied = at;
    }
    buf_append(out, (struct slice){copied, (size_t)(end - copied)});
    buf_append_byte(out, '"');
    return exact;
}

void json_comma(struct buf *out)
{
    if (out->size > 0 && out->data[out->size - 1] != '{' && out->data[out->size - 1] != '[')
        buf_append_byte(out, ',');
}

void json_key(struct buf *out, const char *name)
{
    json_comma(out);
    buf_append_byte(out, '"');
    buf_append_text(out, name);
    buf_append(out, SLICE("\":"));
}

void json_open(struct buf *out, const char *name, char bracket)
{
    if (name)
        json_key(out, name);
    else
        json_comma(out);
    buf_append_byte(out, bracket);
}

void json_put_text(struct buf *out, const char *name, const char *text)
{
    if (!text)
        return;
    json_key(out, name);
    json_quote(out, slice_of(text));
}

void json_put_number(struct buf *out, const char *name, int64_t number)
{
    json_key(out, name);
    buf_append_number(out, number);
}

void json_put_raw(struct buf *out, const char *name, struct slice value)
{
    json_key(out, name);
    buf_append(out, value);
}

void json_put_flag(struct buf *out, const char *name, bool value)
{
    json_put_raw(out, name, value ? SLICE("true") : SLICE("false"));
}

void json_put_list(struct buf *out, const char *name, const struct strlist *list)
{
    json_open(out, name, '[');
    for (size_t i = 0; i < list->count; i++) {
        json_comma(out);
        json_quote(out, slice_of(list->items[i]));
    }
    buf_append_byte(out, ']');
}

void json_put_pair(struct buf *out, struct slice name, struct slice value)
{
    json_comma(out);
    json_quote(out, name);
    buf_append_byte(out, ':');
    json_quote(out, value);
}

void json_put_assignments(struct buf *out, const struct strlist *assignments)
{
    for (size_t i = 0; i < assignments->count; i++) {
        struct slice rest = slice_of(assignments->items[i]);
        struct slice name = slice_take(&rest, strcspn(rest.data, "="));

        json_put_pair(out, name, slice_after(rest, 1));
    }
}

void json_put_member(struct buf *out, const struct json_entry *member)
{
    json_comma(out);
    buf_append(out, member->key);
    buf_append_byte(out, ':');
    buf_append(out, member->value);
}
