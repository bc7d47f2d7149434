/* Validation of JSON text. */
#include "base/json.h"
#include "base/json_scan.h"
#include "base/utf8.h"

#include <ctype.h>

struct parser {
    const char *at;
    const char *end;
    const char *problem;
};

static bool parse_value(struct parser *parser, int depth);

static bool refuse(struct parser *parser, const char *problem)
{
    parser->problem = parser->at < parser->end ? problem : "the text ends too soon";
    return false;
}

static struct slice remainder_of(const struct parser *parser)
{
    return (struct slice){parser->at, (size_t)(parser->end - parser->at)};
}

static bool take(struct parser *parser, char byte)
{
    if (parser->at == parser->end || *parser->at != byte)
        return false;
    parser->at++;
    return true;
}

static bool take_token(struct parser *parser, char byte)
{
    parser->at = json_skip_space(parser->at, parser->end);
    return take(parser, byte);
}

static bool take_word(struct parser *parser, struct slice word)
{
    if (!slice_starts_with(remainder_of(parser), word))
        return false;
    parser->at += word.size;
    return true;
}

static bool take_digits(struct parser *parser)
{
    const char *start = parser->at;

    while (parser->at < parser->end && *parser->at >= '0' && *parser->at <= '9')
        parser->at++;
    return parser->at > start;
}

static bool parse_escape(struct parser *parser)
{
    if (take(parser, 'u')) {
        for (int i = 0; i < 4; i++, parser->at++)
            if (parser->at == parser->end || !isxdigit((unsigned char)*parser->at))
                return refuse(parser, "\\u needs four hexadecimal digits");
        return true;
    }
    if (parser->at == parser->end || !slice_has(SLICE("n\"\\tr/bf"), *parser->at))
        return refuse(parser, "unknown escape in a string");
    parser->at++;
    return true;
}

/* Marks a byte if the next one needs a closer look. Plain text and the commonest escapes do not. */
static ALWAYS_INLINE marks mark_before_unusual(const char *at)
{
    vector next = vector_at(at + 1);
    marks escapes = vector_at(at) == '\\';
    marks is_quote = next == '"';
    marks is_common = is_quote | (next == 'n') | (next == 't') | (next == 'r');

    return (escapes & ~is_common) | (~escapes & is_quote) | (next < ' ');
}

/* `at` is a plain byte. Returns a later place, which is not inside an escape. */
static const char *skip_usual(const char *at, const char *end)
{
    uint64_t near = end - at >= VECTOR_BYTES ? vector_bits(json_mark_special(at)) : 0;

    if (near) /* as in most keys */
        return at + __builtin_ctzll(near);
    at = vector_skip(at, end - 1, mark_before_unusual);
    if (*at == '\\')
        return at;
    do
        at++;
    while (at < end && json_is_plain(*at));
    return at;
}

/* Starts after the opening quote. */
static bool parse_string(struct parser *parser)
{
    while (!take(parser, '"')) {
        if (parser->at < parser->end && json_is_plain(*parser->at))
            parser->at = skip_usual(parser->at, parser->end);
        else if (!take(parser, '\\'))
            return refuse(parser, "a line break or control character in a string must be escaped");
        else if (!parse_escape(parser))
            return false;
    }
    return true;
}

static bool parse_number(struct parser *parser)
{
    take(parser, '-');
    if (!take(parser, '0') && !take_digits(parser))
        return take_word(parser, SLICE("Infinity")) || refuse(parser, "expected a value");
    if (take(parser, '.') && !take_digits(parser))
        return refuse(parser, "expected a digit");
    if (take(parser, 'e') || take(parser, 'E')) {
        if (!take(parser, '+'))
            take(parser, '-');
        if (!take_digits(parser))
            return refuse(parser, "expected a digit");
    }
    return true;
}

static bool parse_key(struct parser *parser)
{
    if (!take_token(parser, '"'))
        return refuse(parser, "expected a key in double quotes");
    return parse_string(parser) && (take_token(parser, ':') || refuse(parser, "expected ':'"));
}

/* Starts after the opening bracket. */
static bool parse_entries(struct parser *parser, char closer, int depth)
{
    _Static_assert(JSON_MAX_DEPTH == 256, "the message below gives the limit");

    if (depth > JSON_MAX_DEPTH)
        return refuse(parser, "nested more than 256 levels deep");
    if (take_token(parser, closer))
        return true;
    do {
        if ((closer == '}' && !parse_key(parser)) || !parse_value(parser, depth))
            return false;
    } while (take_token(parser, ','));
    return take(parser, closer) ||
           refuse(parser, closer == '}' ? "expected ',' or '}'" : "expected ',' or ']'");
}

static bool parse_value(struct parser *parser, int depth)
{
    if (take_token(parser, '"'))
        return parse_string(parser);
    if (take(parser, '{'))
        return parse_entries(parser, '}', depth + 1);
    if (take(parser, '['))
        return parse_entries(parser, ']', depth + 1);
    return take_word(parser, SLICE("true")) || take_word(parser, SLICE("false")) ||
           take_word(parser, SLICE("null")) || take_word(parser, SLICE("NaN")) || parse_number(parser);
}

static bool report(const struct parser *parser, const char *start, struct error *err)
{
    size_t line = 1;

    for (const char *newline; (newline = memchr(start, '\n', (size_t)(parser->at - start))); line++)
        start = newline + 1;
    return error_set(err, ERROR_INVALID, "invalid JSON at line %zu, column %zu: %s", line,
                     (size_t)(parser->at - start) + 1, parser->problem);
}

bool json_parse(struct slice text, struct slice *value, struct error *err)
{
    text = text.size > 0 ? slice_without_bom(text) : SLICE("");

    const char *end = text.data + text.size;
    const char *start = json_skip_space(text.data, end);
    struct parser parser = {.at = text.data + utf8_valid_size(text), .end = end};

    if (parser.at < end) {
        refuse(&parser, "the text is not UTF-8");
        return report(&parser, text.data, err);
    }
    parser.at = start;
    if (!parse_value(&parser, 0))
        return report(&parser, text.data, err);
    *value = (struct slice){start, (size_t)(parser.at - start)};
    parser.at = json_skip_space(parser.at, end);
    if (parser.at < end) {
        refuse(&parser, "more text follows the value");
        return report(&parser, text.data, err);
    }
    return true;
}
