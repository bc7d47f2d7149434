#include "base/json.h"
#include "tests/unit/unit.h"

static struct slice parsed(const char *text)
{
    struct slice value = {0};
    struct error err;

    ck_assert_msg(json_parse(slice_of(text), &value, &err), "%s: %s", text, err.message);
    return value;
}

static void assert_refused(const char *text, const char *reason)
{
    struct slice value;
    struct error err;

    ck_assert_msg(!json_parse(slice_of(text), &value, &err), "accepted %s", text);
    assert_mentions(err.message, reason);
}

TEST(what_python_writes_is_accepted)
{
    assert_slice(parsed("\xEF\xBB\xBF\r\n [NaN, -Infinity, 1.0, -0e+3] \r\n"),
                 "[NaN, -Infinity, 1.0, -0e+3]");
    assert_slice(parsed("\"\\ud800 a\\u0000b \xC3\xA9\""), "\"\\ud800 a\\u0000b \xC3\xA9\"");
}

TEST(broken_text_is_refused_with_its_place)
{
    assert_refused("", "ends too soon");
    assert_refused("{\"a\": 1,\n  }", "line 2, column 3: expected a key");
    assert_refused("[1 2]", "expected ',' or ']'");
    assert_refused("{} x", "more text");
    assert_refused("01", "more text");
    assert_refused("1.e3", "expected a digit");
    assert_refused("\"\\x\"", "unknown escape");
    assert_refused("\"\\u12g4\"", "four hexadecimal");
    assert_refused("\"a long string with a raw\ttab in it\"", "must be escaped");
    assert_refused("\"\xED\xA0\x80\"", "not UTF-8");
    assert_refused("\"\xC0\xAF\"", "not UTF-8");
    assert_refused("\"unfinished", "ends too soon");
}

TEST(nesting_is_limited)
{
    char text[2 * JSON_MAX_DEPTH + 3] = {0};

    memset(text, '[', JSON_MAX_DEPTH + 1);
    memset(text + JSON_MAX_DEPTH + 1, ']', JSON_MAX_DEPTH + 1);
    assert_refused(text, "256 levels");
    text[2 * JSON_MAX_DEPTH + 1] = '\0';
    ck_assert_int_eq(json_type(parsed(text + 1)), JSON_ARRAY);
}

TEST(members_are_exact_ranges)
{
    struct slice object =
        parsed("{ \"a\" : [1, \"]\\\\\", {}] , \"\\u0062\":1152921504606846977,\"c\":1,\"c\":2 }");

    assert_slice(json_get(object, "a"), "[1, \"]\\\\\", {}]");
    assert_slice(json_get(object, "b"), "1152921504606846977");
    assert_slice(json_get(object, "c"), "2");
    assert_slice(json_get(object, "A"), "");
    assert_slice(json_get(parsed("{ }"), "a"), "");
}

TEST(picking_names_the_first_fault_and_keeps_the_rest)
{
    struct slice a;
    struct slice b;
    const struct json_field fields[] = {{"a", JSON_STRING | JSON_ARRAY, &a}, {"b", JSON_NUMBER, &b}};
    struct error err;

    ck_assert(json_pick(parsed("{\"a\":null,\"b\":2,\"z\":0}"), fields, 2, JSON_ALLOW_OTHERS, &err));
    ck_assert_int_eq(json_type(a), JSON_ABSENT);
    ck_assert(!json_pick(parsed("{\"a\":1,\"b\":3}"), fields, 2, JSON_ALLOW_OTHERS, &err));
    ck_assert_str_eq(err.message, "`a` must be a string or an array, not a number");
    assert_slice(b, "3");
    ck_assert(!json_pick(parsed("{\"b\":null,\"\\u0062\":2}"), fields, 2, JSON_ALLOW_OTHERS, &err));
    ck_assert_str_eq(err.message, "`b` is given twice");
    ck_assert(!json_pick(parsed("{\"z\":0}"), fields, 2, JSON_REFUSE_OTHERS, &err));
    ck_assert_str_eq(err.message, "`z` is unknown: use a, b");
}

TEST(strings_are_unquoted)
{
    AUTO_BUF struct buf text = {0};

    json_unquote(&text, parsed("\"a\\n\\u0000\\u00E9\\ud83d\\ude00\\ud800\\/\""));
    assert_slice(buf_slice(&text), "a\n\0\xC3\xA9\xF0\x9F\x98\x80\xED\xA0\x80/");
    ck_assert_ptr_null(json_to_text(parsed("\"a\\u0000\"")));
}

TEST(quoting_replaces_what_is_not_utf8)
{
    AUTO_BUF struct buf out = {0};

    ck_assert(json_quote(&out, SLICE("sixteen plain bytes \"\\\n\x01\xC3\xA9")));
    assert_slice(buf_slice(&out), "\"sixteen plain bytes \\\"\\\\\\n\\u0001\xC3\xA9\"");
    buf_clear(&out);
    ck_assert(!json_quote(&out, SLICE("a\xE2\x82z\xFF")));
    assert_slice(buf_slice(&out), "\"a\xEF\xBF\xBDz\xEF\xBF\xBD\"");
}
