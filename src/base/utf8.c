#include "base/utf8.h"

#include "base/vector.h"

enum {
    MOST_TRAILING_BYTES = 3
};

int utf8_measure(struct slice text)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    unsigned char lead = bytes[0];

    if (lead < 0x80)
        return 1;
    if (lead < 0xC2 || lead > 0xF4)
        return -1;

    /* The second byte's range rules out overlong forms, surrogates and what is past U+10FFFF. */
    int length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
    unsigned char lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned char highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;

    for (int i = 1; i < length; i++, lowest = 0x80, highest = 0xBF)
        if ((size_t)i >= text.size || bytes[i] < lowest || bytes[i] > highest)
            return -i;
    return length;
}

static ALWAYS_INLINE marks mark_not_ascii(const char *at)
{
    return (marks)vector_at(at) < 0;
}

/* Marks the bytes that utf8_measure() would not accept after the three before them. */
static ALWAYS_INLINE marks mark_flaws(const char *at)
{
    vector bytes = vector_at(at), before = vector_at(at - 1);
    marks must_continue = (before >= 0xC0) | (vector_at(at - 2) >= 0xE0) | (vector_at(at - 3) >= 0xF0);
    marks under_90 = (marks)bytes < (signed char)0x90, under_a0 = (marks)bytes < (signed char)0xA0;
    marks continues = (marks)bytes < (signed char)0xC0;

    return (must_continue ^ continues) | ((bytes & 0xFE) == 0xC0) | (bytes >= 0xF5) |
           ((before == 0xE0) & under_a0) | ((before == 0xED) & ~under_a0) | ((before == 0xF0) & under_90) |
           ((before == 0xF4) & ~under_90);
}

/* Goes a character at a time from `at`, until one is malformed or `until` is passed. */
static size_t pass_characters(struct slice text, size_t at, size_t until)
{
    while (at < MIN(until, text.size)) {
        int length = (unsigned char)text.data[at] < 0x80 ? 1 : utf8_measure(slice_after(text, at));

        if (length < 0)
            break;
        at += (size_t)length;
    }
    return at;
}

size_t utf8_valid_size(struct slice text)
{
    /* In binary data the next flaw is too near for a vector to pay. */
    size_t size = pass_characters(text, 0, VECTOR_BYTES);

    if (size < VECTOR_BYTES)
        return size;

    const char *end = text.data + text.size;
    const char *at = vector_skip(vector_skip(text.data + size, end, mark_not_ascii), end, mark_flaws);

    size = utf8_without_stub(slice_head(text, (size_t)(at - text.data))).size;
    return pass_characters(text, size, text.size);
}

bool utf8_is_valid(struct slice text)
{
    return utf8_valid_size(text) == text.size;
}

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

struct slice utf8_without_stub(struct slice text)
{
    for (size_t back = 1; back <= MIN(text.size, MOST_TRAILING_BYTES); back++) {
        struct slice last = slice_after(text, text.size - back);

        if (!continues_character(last.data[0]))
            return utf8_measure(last) == -(int)back ? slice_head(text, text.size - back) : text;
    }
    return text;
}

struct slice utf8_without_remnant(struct slice text)
{
    for (int i = 0; i < MOST_TRAILING_BYTES && text.size > 0 && continues_character(text.data[0]); i++)
        text = slice_after(text, 1);
    return text;
}

char *utf8_put(char *to, uint32_t code_point)
{
    static const unsigned char lead_bits[] = {0x00, 0xC0, 0xE0, 0xF0};
    int trailing = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);

    *to++ = (char)(lead_bits[trailing] | code_point >> (6 * trailing));
    while (trailing-- > 0)
        *to++ = (char)(0x80 | (code_point >> (6 * trailing) & 0x3F));
    return to;
}

/* The marks, embeddings, overrides and isolates that reorder text, and the separators that break a line. */
static bool steers_text(struct slice character)
{
    const unsigned char *bytes = (const unsigned char *)character.data;

    if (character.size != 3 || bytes[0] != 0xE2)
        return slice_equal(character, SLICE("\xD8\x9C"));

    unsigned code = 0x2000 | (bytes[1] & 0x3FU) << 6 | (bytes[2] & 0x3FU);

    return code == 0x200E || code == 0x200F || (code >= 0x2028 && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

void utf8_append_printable(struct buf *out, struct slice text)
{
    while (text.size > 0) {
        const unsigned char *bytes = (const unsigned char *)text.data;
        int length = utf8_measure(text);

        if (length < 0 || bytes[0] < 0x20 || bytes[0] == 0x7F || (bytes[0] == 0xC2 && bytes[1] < 0xA0) ||
            steers_text(slice_head(text, (size_t)length))) {
            buf_printf(out, "\\x%02x", bytes[0]);
            length = 1;
        } else {
            buf_append(out, slice_head(text, (size_t)length));
        }
        text = slice_after(text, (size_t)length);
    }
}
