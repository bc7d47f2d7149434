#include "base/encoding.h"
#include "base/json.h"
#include "base/utf8.h"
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

TEST(only_a_string_stands_for_bytes)
{
    static const char *const names[] = {"absent", "number", "array", "object"};
    struct slice values = parsed("{\"number\": 123, \"array\": [\"a\"], \"object\": {\"a\\n\": 1}}");
    AUTO_BUF struct buf bytes = {0};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        json_unquote(&bytes, json_get(values, names[i]));
        ck_assert_uint_eq(bytes.size, 0);
        ck_assert_uint_eq(json_view(json_get(values, names[i]), &bytes).size, 0);
    }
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

/* Long enough for every width of search, and for what is left over after each. */
enum {
    FILLER_BYTES = 150
};

static struct slice placed(struct buf *out, size_t place, const char *text)
{
    for (size_t i = 0; i <= FILLER_BYTES; i++)
        buf_append_text(out, i == place ? text : "a");
    return buf_slice(out);
}

static char *placed_in_string(struct buf *out, size_t place, const char *text)
{
    buf_append_byte(out, '"');
    placed(out, place, text);
    buf_append_byte(out, '"');
    return buf_text(out);
}

static void assert_round_trip(size_t place, const char *bytes, const char *spelling)
{
    AUTO_BUF struct buf raw = {0};
    AUTO_BUF struct buf string = {0};
    AUTO_BUF struct buf quoted = {0};
    AUTO_BUF struct buf back = {0};
    AUTO_FREE char *object =
        mem_format("{\"a\":%s,\"b\":\"%80s\"}", placed_in_string(&string, place, spelling), "");

    ck_assert(json_quote(&quoted, placed(&raw, place, bytes)));
    ck_assert_str_eq(buf_text(&quoted), buf_text(&string));
    json_unquote(&back, json_get(parsed(object), "a"));
    ck_assert_str_eq(buf_text(&back), buf_text(&raw));
}

TEST(escapes_mean_the_same_wherever_they_stand)
{
    for (size_t place = 0; place <= FILLER_BYTES; place++) {
        assert_round_trip(place, "\"", "\\\"");
        assert_round_trip(place, "\n\\", "\\n\\\\");
        assert_round_trip(place, "\"\\\"\\\\n\"\"", "\\\"\\\\\\\"\\\\\\\\n\\\"\\\"");
        assert_round_trip(place, "\x1F\xF0\x9F\x98\x80\t", "\\u001f\xF0\x9F\x98\x80\\t");
    }
}

TEST(faults_in_a_string_are_found_wherever_they_stand)
{
    static const char *const faults[][2] = {
        {"\\x", "unknown escape"}, {"\\\\\\x", "unknown escape"},  {"\\\n", "unknown escape"},
        {"\\u1x", "hexadecimal"},  {"\\n\x1F", "must be escaped"}, {"\\\\\"", "more text"},
    };

    for (size_t place = 0; place <= FILLER_BYTES; place++) {
        for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
            AUTO_BUF struct buf text = {0};

            assert_refused(placed_in_string(&text, place, faults[i][0]), faults[i][1]);
        }
    }
}

TEST(long_text_is_judged_as_single_characters_are)
{
    static const char endings[][2] = {"aa", {'\x80', 'a'}, {'\xBF', '\x80'}};
    size_t disagreements = 0;

    for (unsigned pair = 0x8000; pair <= 0xFFFF; pair++) {
        for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
            char bytes[FILLER_BYTES] = "\xC3\xA9";
            struct slice text = {bytes, sizeof(bytes)};
            size_t valid = 2 + pair % (sizeof(bytes) - 5);

            memcpy(bytes + valid, (char[]){(char)(pair >> 8), (char)pair, endings[i][0], endings[i][1]}, 4);
            while (valid < text.size && utf8_measure(slice_after(text, valid)) > 0)
                valid += (size_t)utf8_measure(slice_after(text, valid));
            disagreements += utf8_valid_size(text) != valid;
        }
    }
    ck_assert_uint_eq(disagreements, 0);
}

TEST(base64_may_have_white_space_but_must_be_whole)
{
    static const char *const broken[] = {"YQ", "YQ=", "Y===", "====", "YQ==YQ==", "Y=Jj", "YWJj----", "YW_j"};
    AUTO_BUF struct buf bytes = {0};

    ck_assert(base64_decode(&bytes, SLICE("")) && base64_decode(&bytes, SLICE("YWJj")));
    ck_assert(base64_decode(&bytes, SLICE("ZGU=")) && base64_decode(&bytes, SLICE(" Z\tg=\r\n=\n")));
    for (size_t i = 0; i < ARRAY_SIZE(broken); i++)
        ck_assert_msg(!base64_decode(&bytes, slice_of(broken[i])), "accepted %s", broken[i]);
    assert_slice(buf_slice(&bytes), "abcdef");
}
