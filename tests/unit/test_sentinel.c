#include "base/buf.h"
#include "tests/unit/unit.h"
#include "wire/sentinel.h"

#define BEGIN SENTINEL_BEGIN_MARKER
#define END SENTINEL_END_MARKER

/* Writes < for a start and > for an end. */
static void transcribe(void *transcript, enum sentinel_event event, struct slice data)
{
    buf_append(transcript, event == SENTINEL_DATA ? data : event == SENTINEL_BEGIN ? SLICE("<") : SLICE(">"));
}

static void assert_scan_in_pieces(const char *output, size_t first, size_t later, const char *expected)
{
    AUTO_BUF struct buf transcript = {0};
    struct sentinel scanner = {.found = transcribe, .context = &transcript};
    struct slice rest = slice_of(output);

    for (size_t size = first; rest.size > 0; size = later) {
        sentinel_feed(&scanner, slice_head(rest, size));
        rest = slice_after(rest, size);
    }
    if (strcmp(buf_text(&transcript), expected) != 0)
        ck_abort_msg("reads of %zu, then %zu, gave `%s`, not `%s`", first, later, transcript.data, expected);
}

/* The result must not depend on where the reads end. */
static void assert_scan(const char *output, const char *expected)
{
    for (size_t first = 0; first <= strlen(output); first++)
        for (size_t later = 1; later <= strlen(output); later++)
            assert_scan_in_pieces(output, first, later, expected);
}

TEST(a_block_is_found_among_other_output)
{
    assert_scan("noise\n" BEGIN "\n{\"a\":\n1}\n" END "\nmore", "<{\"a\":\n1}>");
    assert_scan("no line end before it" BEGIN "\n1\n" END, "<1>");
}

TEST(markers_are_found_after_long_stretches)
{
    AUTO_FREE char *output = mem_format("%100s" BEGIN "\n%100s\n" END "%20s", "a_b\n", "c_d", "");
    AUTO_FREE char *expected = mem_format("<%100s>", "c_d");

    assert_scan(output, expected);
}

TEST(a_start_may_end_with_crlf)
{
    assert_scan(BEGIN "\r\n1\r\n" END "\r\n", "<1\r>");
}

TEST(every_block_is_reported)
{
    assert_scan(BEGIN "\n1\n" END "\n" BEGIN "\n2\n" END BEGIN "\n\n" END, "<1><2><>");
}

TEST(a_new_start_abandons_an_open_block)
{
    assert_scan(BEGIN "\nlost\n" BEGIN "\nkept\n" END, "<lost\n<kept>");
}

TEST(a_block_without_an_end_stays_open)
{
    assert_scan(BEGIN "\n{}", "<{}");
}

TEST(markers_out_of_place_mean_nothing)
{
    assert_scan("\n" END "\n" BEGIN " \n1\n" END BEGIN "\r1", "");
    assert_scan(BEGIN "\n\"" END BEGIN "\"\n" END, "<\"" END BEGIN "\">");
}

TEST(a_near_miss_does_not_hide_a_marker)
{
    assert_scan("___" BEGIN "\n_\n\n__PARROT_TOOL_RESULT_EN\n" END, "<_\n\n__PARROT_TOOL_RESULT_EN>");
    assert_scan("__PARROT_TOOL_RESULT_BEGIN" BEGIN "\n1\n" END, "<1>");
}
