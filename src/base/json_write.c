/* Writing JSON text. */
#include "base/json.h"
#include "base/json_scan.h"
#include "base/utf8.h"

enum {
    PIECE_BYTES = 2048
};

static char *escape(char *to, unsigned char byte)
{
    static const char letters[128] = {
        ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't', ['"'] = '"', ['\\'] = '\\'};
    static const char hex[] = "0123456789abcdef";

    if (letters[byte])
        return mempcpy(to, (char[]){'\\', letters[byte]}, 2);
    return mempcpy(to, (char[]){'\\', 'u', '0', '0', hex[byte >> 4], hex[byte & 0xF]}, 6);
}

/* Goes by pieces, so that room for the worst case is never much. */
static void append_escaped(struct buf *out, struct slice text)
{
    while (text.size > 0) {
        struct slice piece = slice_take(&text, PIECE_BYTES);
        const char *end = piece.data + piece.size;
        char *room = buf_reserve(out, JSON_WORST_GROWTH * piece.size);
        char *to = room;

        for (const char *at = piece.data; at < end;) {
            if (json_is_plain(*at))
                at = json_copy_plain(&to, at, end);
            else
                to = escape(to, (unsigned char)*at++);
        }
        buf_commit(out, (size_t)(to - room));
    }
}

bool json_quote(struct buf *out, struct slice text)
{
    bool exact = true;

    buf_reserve(out, text.size + text.size / 8); /* enough for the escapes of most text */
    buf_append_byte(out, '"');
    for (;; exact = false) {
        append_escaped(out, slice_take(&text, utf8_valid_size(text)));
        if (text.size == 0)
            break;
        buf_append(out, SLICE(UTF8_REPLACEMENT));
        text = slice_after(text, (size_t)-utf8_measure(text));
    }
    buf_append_byte(out, '"');
    return exact;
}

static void blank_out(char *at, const char *end, char byte)
{
    while ((at = memchr(at, byte, (size_t)(end - at))))
        *at++ = ' ';
}

void json_append_on_one_line(struct buf *out, struct slice text)
{
    char *start = buf_reserve(out, text.size);

    buf_append(out, text);
    blank_out(start, start + text.size, '\n');
    blank_out(start, start + text.size, '\r');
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
