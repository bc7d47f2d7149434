/* Reading JSON that json_parse() has accepted. */
#include "base/json.h"
#include "base/json_scan.h"
#include "base/utf8.h"

enum json_type json_type(struct slice value)
{
    if (value.size == 0)
        return JSON_ABSENT;
    switch (value.data[0]) {
    case '{':
        return JSON_OBJECT;
    case '[':
        return JSON_ARRAY;
    case '"':
        return JSON_STRING;
    case 't':
    case 'f':
        return JSON_BOOL;
    case 'n':
        return JSON_NULL;
    default:
        return JSON_NUMBER;
    }
}

const char *json_type_names(struct buf *out, unsigned types)
{
    static const char *const names[] = {"null",     "true or false", "a number",
                                        "a string", "an array",      "an object"};

    for (size_t bit = 0; bit < ARRAY_SIZE(names); bit++)
        if (types & 1U << bit)
            buf_printf(out, "%s%s", out->size > 0 ? " or " : "", names[bit]);
    return buf_text(out);
}

bool json_expect(struct slice value, unsigned types, struct slice name, struct error *err)
{
    if (json_type(value) & types)
        return true;

    AUTO_BUF struct buf wanted = {0};
    AUTO_BUF struct buf found = {0};

    if (value.size == 0)
        return error_set(err, ERROR_INVALID, "`%.*s` is missing: it must be %s", SLICE_BRIEF(name),
                         json_type_names(&wanted, types));
    return error_set(err, ERROR_INVALID, "`%.*s` must be %s, not %s", SLICE_BRIEF(name),
                     json_type_names(&wanted, types), json_type_names(&found, json_type(value)));
}

/* Marks the place two before a quote, unless a lone backslash escapes that. */
static ALWAYS_INLINE marks mark_before_closing_quote(const char *at)
{
    return (vector_at(at + 2) == '"') & ((vector_at(at + 1) != '\\') | (vector_at(at) == '\\'));
}

/* `at` is the opening quote. A quote closes the string if an even number of backslashes precede it. */
static const char *skip_string(const char *at, const char *end)
{
    for (;; at = vector_skip(at - 1, end - 2, mark_before_closing_quote) + 1) {
        at = memchr(at + 1, '"', (size_t)(end - at - 1));

        const char *run = at;

        while (run[-1] == '\\')
            run--;
        if ((at - run) % 2 == 0)
            return at + 1;
    }
}

static const char *skip_value(const char *at, const char *end)
{
    if (*at != '"' && *at != '{' && *at != '[') {
        while (at < end && *at != ',' && *at > ' ')
            at++;
        return at;
    }

    int depth = 0;

    do {
        if (*at == '"') {
            at = skip_string(at, end);
        } else {
            depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
            at++;
        }
    } while (depth > 0);
    return at;
}

/* Takes a value off the front of `rest`, with the comma or colon after it. */
static struct slice take_value(struct slice *rest)
{
    const char *end = rest->data + rest->size;
    const char *start = json_skip_space(rest->data, end);
    const char *stop = start < end ? skip_value(start, end) : end;

    *rest = slice_after(*rest, (size_t)(json_skip_space(stop, end) - rest->data) + 1);
    return (struct slice){start, (size_t)(stop - start)};
}

static struct slice inside(struct slice value)
{
    return (struct slice){value.data + 1, value.size - 2};
}

struct json_entry json_entries(struct slice container)
{
    enum json_type type = json_type(container);

    return (struct json_entry){
        .rest = type & (JSON_OBJECT | JSON_ARRAY) ? inside(container) : SLICE(""),
        .has_keys = type == JSON_OBJECT,
    };
}

bool json_next(struct json_entry *entry)
{
    if (entry->has_keys)
        entry->key = take_value(&entry->rest);
    entry->value = take_value(&entry->rest);
    return entry->value.size > 0;
}

struct slice json_view(struct slice string, struct buf *scratch)
{
    if (json_type(string) == JSON_STRING && !slice_has(string, '\\'))
        return inside(string);
    buf_clear(scratch);
    json_unquote(scratch, string);
    return buf_slice(scratch);
}

bool json_string_is(struct slice value, const char *text)
{
    AUTO_BUF struct buf scratch = {0};
    struct slice wanted = slice_of(text);

    return json_type(value) == JSON_STRING && inside(value).size <= JSON_WORST_GROWTH * wanted.size &&
           slice_equal(json_view(value, &scratch), wanted);
}

struct slice json_get(struct slice object, const char *name)
{
    struct slice found = {0};

    for (struct json_entry entry = json_entries(object); json_next(&entry);)
        if (json_string_is(entry.key, name))
            found = entry.value;
    return found;
}

static bool refuse_other(struct slice name, const struct json_field *fields, size_t count, struct error *err)
{
    AUTO_BUF struct buf known = {0};

    for (size_t i = 0; i < count; i++)
        buf_printf(&known, "%s%s", i > 0 ? ", " : "", fields[i].name);
    return error_set(err, ERROR_INVALID, "`%.*s` is unknown: use %s", SLICE_BRIEF(name), buf_text(&known));
}

bool json_pick(struct slice object, const struct json_field *fields, size_t count, enum json_others others,
               struct error *err)
{
    AUTO_BUF struct buf scratch = {0};
    uint64_t seen = 0;
    bool ok = true;

    for (size_t i = 0; i < count; i++)
        *fields[i].value = (struct slice){0};
    for (struct json_entry entry = json_entries(object); entry.has_keys && json_next(&entry);) {
        struct slice name = json_view(entry.key, &scratch);
        size_t i = 0;

        while (i < count && !slice_equal(name, slice_of(fields[i].name)))
            i++;
        if (i == count) {
            ok = ok && (others == JSON_ALLOW_OTHERS || refuse_other(name, fields, count, err));
            continue;
        }
        if (seen & UINT64_C(1) << i)
            ok = ok && error_set(err, ERROR_INVALID, "`%s` is given twice", fields[i].name);
        else if (json_type(entry.value) & fields[i].types & ~(unsigned)JSON_NULL)
            *fields[i].value = entry.value;
        else if (json_type(entry.value) != JSON_NULL)
            ok = ok && json_expect(entry.value, fields[i].types, name, err);
        seen |= UINT64_C(1) << i;
    }
    return ok;
}

bool json_is_true(struct slice value)
{
    return slice_equal(value, SLICE("true"));
}

double json_number(struct slice number)
{
    AUTO_BUF struct buf text = {0};

    buf_append(&text, number);
    return strtod(buf_text(&text), NULL);
}

int64_t json_count(struct slice value)
{
    double number = json_type(value) == JSON_NUMBER ? json_number(value) : 0;

    return number > 0 ? (int64_t)MIN(number, 0x1p53) : 0;
}

/* `escape` starts with \uXXXX. */
static uint32_t code_unit(struct slice escape)
{
    uint32_t unit = 0;

    for (int i = 2; i < 6; i++)
        unit = unit << 4 | (uint32_t)((escape.data[i] & 0xF) + (escape.data[i] > '9' ? 9 : 0));
    return unit;
}

/* Writes what the escape at the start of `text` stands for, and returns its length. */
static size_t unescape(char **to, struct slice text)
{
    static const char meanings[128] = {['b'] = '\b', ['f'] = '\f', ['n'] = '\n', ['r'] = '\r',
                                       ['t'] = '\t', ['"'] = '"',  ['/'] = '/',  ['\\'] = '\\'};

    if (text.data[1] != 'u') {
        *(*to)++ = meanings[(unsigned char)text.data[1]];
        return 2;
    }

    struct slice next = slice_after(text, 6);
    uint32_t high = code_unit(text);
    uint32_t low = slice_starts_with(next, SLICE("\\u")) ? code_unit(next) : 0;

    if ((high & 0xFC00) == 0xD800 && (low & 0xFC00) == 0xDC00) {
        *to = utf8_put(*to, 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF)));
        return 12;
    }
    *to = utf8_put(*to, high);
    return 6;
}

void json_unquote(struct buf *out, struct slice string)
{
    if (json_type(string) != JSON_STRING)
        return;

    const char *at = string.data + 1;
    const char *end = string.data + string.size - 1;
    char *room = buf_reserve(out, string.size); /* no escape is shorter than what it stands for */
    char *to = room;

    while (at < end) {
        if (*at == '\\')
            at += unescape(&to, (struct slice){at, (size_t)(end - at)});
        else
            at = json_copy_plain(&to, at, end);
    }
    buf_commit(out, (size_t)(to - room));
}

char *json_to_text(struct slice string)
{
    AUTO_BUF struct buf text = {0};

    if (json_type(string) != JSON_STRING)
        return NULL;
    json_unquote(&text, string);
    return slice_has(buf_slice(&text), '\0') ? NULL : buf_release(&text);
}
