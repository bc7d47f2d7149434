#include "base/json.h"
#include "tests/unit/unit.h"
#include "wire/output.h"
#include "wire/result.h"

static void put_run(struct buf *out, const char *unit, int count)
{
    AUTO_BUF struct buf bytes = {0};

    buf_append_text(&bytes, "<");
    while (count-- > 0)
        buf_append_text(&bytes, unit);
    buf_append_text(&bytes, ">");
    buf_append_text(out, "{\"exit_code\":3");
    output_put(out, OUTPUT_STDOUT, buf_slice(&bytes), SLICE(""));
    output_put(out, OUTPUT_STDERR, SLICE("e"), SLICE(""));
    buf_append_byte(out, '}');
}

static struct slice valid(const struct buf *text)
{
    struct slice value;
    struct error err;

    ck_assert_msg(json_parse(buf_slice(text), &value, &err), "%s", err.message);
    return value;
}

TEST(output_is_cut_in_the_middle_to_any_size)
{
    static const char *const units[] = {"x", "\x01", "\xF0\x9F\x98\x80", "\xFF", "\""};

    for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
        AUTO_BUF struct buf run = {0};

        put_run(&run, units[i], 2000);
        for (size_t max = 300; max < run.size; max += 97) {
            AUTO_BUF struct buf cut = {0};

            ck_assert(output_fit(&cut, buf_slice(&run), max));
            ck_assert(cut.size <= max && cut.size > max / 2);

            struct slice text = json_get(valid(&cut), "stdout");

            ck_assert(text.data[1] == '<' && text.data[text.size - 2] == '>');
            assert_slice(json_get(valid(&cut), "truncated"), "true");
            assert_slice(json_get(valid(&cut), "exit_code"), "3");
            assert_slice(json_get(valid(&cut), "stderr"), "\"e\"");
            ck_assert_int_eq(json_get(valid(&cut), "stdout_base64").size > 0, units[i][0] == '\xFF');
        }
    }
}

TEST(only_the_long_cases_are_cut)
{
    AUTO_BUF struct buf cases = {0};
    AUTO_BUF struct buf cut = {0};

    buf_append_text(&cases, "{\"cases\":[");
    put_run(&cases, "s", 1);
    buf_append_byte(&cases, ',');
    put_run(&cases, "x", 5000);
    buf_append_text(&cases, "]}");
    ck_assert(output_fit(&cut, buf_slice(&cases), 1000));
    ck_assert_uint_le(valid(&cut).size, 1000);
    assert_mentions(buf_text(&cut), "[{\"exit_code\":3,\"stdout\":\"<s>\",\"stderr\":\"e\"},");
    assert_mentions(buf_text(&cut), "x>\",\"stderr\":\"e\",\"truncated\":true}]}");
}

TEST(files_are_never_cut)
{
    AUTO_BUF struct buf cut = {0};

    ck_assert(!output_fit(&cut, SLICE("{\"stdout\":\"abc\",\"files\":{\"f\":\"0123456789\"}}"), 30));
    assert_slice(buf_slice(&cut), "{\"stdout\":\"\",\"files\":{\"f\":\"0123456789\"},\"truncated\":true}");
}

static struct slice fit(struct buf *result, size_t max_bytes, bool is_output)
{
    AUTO_BUF struct buf run = {0};
    struct error failure;
    struct error too_large;

    put_run(&run, "x", 5000);
    error_set(&failure, ERROR_EXIT, "it failed");
    error_set(&too_large, ERROR_TOO_LARGE, "no room");
    result_write(result, &(struct result){.failure = &failure,
                                          .payload = buf_slice(&run),
                                          .facts = {.job_id = SLICE("j"), .attempt = 2, .queue_us = 1500}});
    result_fit(result, max_bytes, is_output, &too_large);
    return valid(result);
}

TEST(a_cut_result_keeps_its_verdict)
{
    AUTO_BUF struct buf text = {0};
    struct slice result = fit(&text, 1000, true);

    ck_assert_uint_le(result.size, 1000);
    assert_slice(json_get(result, "error"), "\"it failed\"");
    assert_slice(json_get(json_get(result, "result"), "truncated"), "true");
}

TEST(a_value_or_what_cannot_fit_is_refused_with_its_metadata)
{
    for (int is_output = 0; is_output <= 1; is_output++) {
        AUTO_BUF struct buf text = {0};
        struct slice result = fit(&text, is_output ? 50 : 1000, is_output);

        assert_slice(json_get(result, "result"), "null");
        assert_slice(json_get(result, "error"), "\"no room\"");
        assert_slice(json_get(result, "metadata"),
                     "{\"attempt\":2,\"queue_ms\":1.500,\"error_kind\":\"too_large\","
                     "\"retryable\":false,\"job_id\":\"j\"}");
    }
}
