/* Parsers that take their input as it comes. Each must find the same however the reads cut it. */
#include "tests/fuzz/fuzz.h"

#include "base/utf8.h"
#include "cli/batch/lines.h"
#include "net/sse.h"
#include "net/websocket.h"
#include "runtime/docker/attach.h"
#include "runtime/docker/build_log.h"
#include "runtime/docker/progress.h"
#include "wire/sentinel.h"

#include <endian.h>

/* Each byte goes with its kind, so no data can pass for an event, and the size of a piece does not show. */
static void note(struct buf *found, int kind, struct slice bytes)
{
    for (size_t i = 0; i < bytes.size; i++) {
        buf_append_byte(found, (char)kind);
        buf_append_byte(found, bytes.data[i]);
    }
}

static void on_sentinel(void *found, enum sentinel_event event, struct slice data)
{
    note(found, event, event == SENTINEL_DATA ? data : SLICE("."));
}

static void parse_sentinels(UNUSED const void *context, struct reads *reads, struct buf *found)
{
    struct sentinel scanner = {.found = on_sentinel, .context = found};

    for (struct slice bytes; reads_next(reads, &bytes);)
        sentinel_feed(&scanner, bytes);
}

static bool skip(struct slice *text, struct slice prefix)
{
    if (!slice_starts_with(*text, prefix))
        return false;
    *text = slice_after(*text, prefix.size);
    return true;
}

static void model_sentinels(struct slice text, struct buf *found)
{
    for (bool in_block = false; text.size > 0;) {
        if (skip(&text, SLICE(SENTINEL_BEGIN_MARKER "\n")) ||
            skip(&text, SLICE(SENTINEL_BEGIN_MARKER "\r\n"))) {
            in_block = true;
            on_sentinel(found, SENTINEL_BEGIN, text);
        } else if (in_block && skip(&text, SLICE("\n" SENTINEL_END_MARKER))) {
            in_block = false;
            on_sentinel(found, SENTINEL_END, text);
        } else {
            on_sentinel(found, SENTINEL_DATA, slice_head(text, in_block));
            text = slice_after(text, 1);
        }
    }
}

FUZZ(sentinel)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf found = {0};
    AUTO_BUF struct buf expected = {0};

    /* The last byte is in no marker, so the scanner holds nothing back. */
    buf_append(&text, input);
    buf_append_byte(&text, '.');
    parse_every_way(parse_sentinels, NULL, buf_slice(&text), &found);
    model_sentinels(buf_slice(&text), &expected);
    REQUIRE(slice_equal(buf_slice(&found), buf_slice(&expected)));
}

static void parse_attach(UNUSED const void *context, struct reads *reads, struct buf *found)
{
    CLEANUP(attach_parser_free) struct attach_parser parser = {0};
    struct error err;

    for (struct slice bytes, payload; reads_next(reads, &bytes);) {
        for (enum attach_piece piece;
             (piece = attach_parse(&parser, &bytes, &payload, &err)) != ATTACH_NEED_MORE;) {
            if (piece == ATTACH_BROKEN) {
                /* The reason after the colon is quoted only if it came in the same read. */
                note(found, piece, slice_head(slice_of(err.message), strcspn(err.message, ":")));
                return;
            }
            note(found, piece, piece == ATTACH_ACCEPTED ? SLICE(".") : payload);
        }
        REQUIRE(bytes.size == 0);
    }
}

/* Sends each line of `text` as a frame. */
static void require_attach_to_round_trip(struct slice text)
{
    AUTO_BUF struct buf wire = {0};
    AUTO_BUF struct buf expected = {0};
    AUTO_BUF struct buf found = {0};

    buf_append_text(&wire, "HTTP/1.1 101 UPGRADED\r\n\r\n");
    note(&expected, ATTACH_ACCEPTED, SLICE("."));
    for (unsigned stream = 0; text.size > 0; stream = (stream + 1) % 3) {
        struct slice line = take_field(&text, '\n');
        uint32_t header[] = {htole32(1 + stream), htobe32(line.size)};

        buf_append(&wire, (struct slice){(const char *)header, sizeof(header)});
        buf_append(&wire, line);
        note(&expected, ATTACH_STDOUT + stream, line);
    }
    parse_every_way(parse_attach, NULL, buf_slice(&wire), &found);
    REQUIRE(slice_equal(buf_slice(&found), buf_slice(&expected)));
}

FUZZ(attach)
{
    AUTO_BUF struct buf found = {0};
    struct error err;

    parse_every_way(parse_attach, NULL, input, &found);
    require_attach_to_round_trip(input);
    attach_read_complaint(input, &err);
    REQUIRE(err.kind == ERROR_SANDBOX && !strpbrk(err.message, "\r\n"));
}

static void parse_websocket(UNUSED const void *context, struct reads *reads, struct buf *found)
{
    CLEANUP(websocket_free) struct websocket socket = {0};
    AUTO_BUF struct buf replies = {0};

    for (struct slice bytes, payload; reads_next(reads, &bytes);) {
        while (bytes.size > 0) {
            enum websocket_piece piece = websocket_parse(&socket, &bytes, &payload, &replies);
            bool is_message = piece == WEBSOCKET_BEGINNING || piece == WEBSOCKET_MORE;

            REQUIRE(!is_message || payload.size > 0);
            if (piece != WEBSOCKET_NEED_MORE && piece != WEBSOCKET_MORE)
                note(found, piece, SLICE("."));
            if (is_message)
                note(found, WEBSOCKET_MORE, payload);
            if (piece == WEBSOCKET_REFUSED || piece == WEBSOCKET_CLOSED || piece == WEBSOCKET_BROKEN)
                return;
        }
    }
    buf_printf(found, "%zu", replies.size); /* their masks are random */
}

FUZZ(websocket)
{
    AUTO_BUF struct buf wire = {0};
    AUTO_BUF struct buf found = {0};

    parse_every_way(parse_websocket, NULL, input, &found);
    buf_append_text(&wire, "HTTP/1.1 101 Switching Protocols\r\n\r\n");
    buf_append(&wire, input);
    buf_clear(&found);
    parse_every_way(parse_websocket, NULL, buf_slice(&wire), &found);
    REQUIRE(found.data[0] == WEBSOCKET_ACCEPTED);
}

static void parse_events(UNUSED const void *context, struct reads *reads, struct buf *found)
{
    CLEANUP(sse_free) struct sse_reader reader = {0};

    for (struct slice bytes; reads_next(reads, &bytes);) {
        buf_append(&reader.input, bytes);
        while (sse_next(&reader)) {
            REQUIRE(reader.data.size > 0);
            buf_append(found, buf_slice(&reader.name));
            buf_append_byte(found, '\n');
            buf_append(found, buf_slice(&reader.data));
            buf_append_byte(found, '\n');
        }
    }
}

FUZZ(sse)
{
    AUTO_BUF struct buf found = {0};
    AUTO_BUF struct buf wire = {0};
    struct slice value;
    struct error err;

    parse_every_way(parse_events, NULL, input, &found);
    if (!json_parse(input, &value, &err))
        return;
    buf_append_text(&wire, SSE_KEEP_ALIVE);
    sse_put(&wire, "result", value);
    buf_clear(&found);
    parse_every_way(parse_events, NULL, buf_slice(&wire), &found);

    struct slice events = buf_slice(&found);

    REQUIRE(slice_equal(take_field(&events, '\n'), SLICE("result")));
    REQUIRE(require_json(take_field(&events, '\n')).size == value.size && events.size == 0);
}

struct build {
    struct progress progress;
    struct build_log log;
};

static void on_build_output(struct progress *progress, struct slice text)
{
    build_log_add(&CONTAINER_OF(progress, struct build, progress)->log, text);
}

static void parse_progress(UNUSED const void *context, struct reads *reads, struct buf *found)
{
    struct build build = {.progress.output = on_build_output};
    struct error err;

    for (struct slice bytes; reads_next(reads, &bytes);)
        progress_read(&build.progress, bytes);
    if (!progress_end(&build.progress, &(struct http_response){.status = 200}, NULL, &err)) {
        REQUIRE(err.kind == ERROR_IMAGE);
        buf_append_text(found, err.message);
    }

    struct slice tail = slice_of(build_log_tail(&build.log));

    REQUIRE(tail.size < sizeof(err.message) && utf8_is_valid(tail));
    for (size_t i = 0; i < tail.size; i++)
        REQUIRE(tail.data[i] == '\n' || (unsigned char)tail.data[i] >= ' ');
    buf_append(found, tail);
    progress_free(&build.progress);
    build_log_free(&build.log);
}

FUZZ(progress)
{
    AUTO_BUF struct buf found = {0};

    parse_every_way(parse_progress, NULL, input, &found);
}

enum {
    LINE_LIMIT = 16
};

static void take_lines(struct lines *lines, struct buf *found)
{
    for (struct line line; lines_take(lines, &line);) {
        REQUIRE(!slice_has(line.text, '\n') && line.too_long == (line.text.size > LINE_LIMIT));
        buf_printf(found, "\n%zu %lld %d ", line.number, (long long)line.offset, line.too_long);
        buf_append(found, slice_head(line.text, LINE_LIMIT));
    }
    REQUIRE(lines->held.size <= 2 * LINE_LIMIT);
}

static void parse_lines(UNUSED const void *context, struct reads *reads, struct buf *found)
{
    AUTO_LINES struct lines lines = {.limit = LINE_LIMIT};

    for (struct slice bytes; reads_next(reads, &bytes);) {
        buf_append(&lines.held, bytes);
        take_lines(&lines, found);
    }
    lines.ended = true;
    take_lines(&lines, found);
}

FUZZ(lines)
{
    AUTO_BUF struct buf found = {0};

    parse_every_way(parse_lines, NULL, input, &found);
}
