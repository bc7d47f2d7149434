#include "runtime/docker/attach.h"

#include "base/json.h"
#include "net/http_head.h"

#include <endian.h>

/* The body is not waited for: a short one comes with the head. */
static void explain_refusal(const char *status_line, struct slice body, struct error *err)
{
    struct slice answer;
    AUTO_FREE char *message =
        json_parse(body, &answer, err) ? json_to_text(json_get(answer, "message")) : NULL;

    error_set(err, ERROR_SANDBOX, "the engine refused to attach to the container: %.400s",
              message ?: status_line);
}

static enum attach_piece parse_head(struct attach_parser *parser, struct slice *input, struct error *err)
{
    int status = http_head_take(&parser->head, input);

    if (status == HTTP_HEAD_INCOMPLETE)
        return ATTACH_NEED_MORE;
    if (status == HTTP_HEAD_BROKEN) {
        error_set(err, ERROR_SANDBOX, "the engine's answer to an attach is not HTTP");
        return ATTACH_BROKEN;
    }

    AUTO_FREE char *status_line = buf_release(&parser->head);

    status_line[strcspn(status_line, "\r\n")] = '\0';

    /* An engine answers 101 if the request to upgrade reached it, and 200 if a proxy dropped that. */
    parser->accepted = status == 101 || status == 200;
    if (parser->accepted)
        return ATTACH_ACCEPTED;
    explain_refusal(status_line, *input, err);
    return ATTACH_BROKEN;
}

static bool open_frame(struct attach_parser *parser)
{
    static const enum attach_piece streams[] = {ATTACH_STDOUT, ATTACH_STDERR, ATTACH_ENGINE_ERROR};
    const unsigned char *header = parser->header;
    uint32_t length;

    if (header[0] < 1 || header[0] > ARRAY_SIZE(streams) || header[1] || header[2] || header[3])
        return false;
    memcpy(&length, header + 4, sizeof(length));
    parser->stream = streams[header[0] - 1];
    parser->remaining = be32toh(length);
    parser->header_size = 0;
    return true;
}

enum attach_piece attach_parse(struct attach_parser *parser, struct slice *input, struct slice *payload,
                               struct error *err)
{
    if (!parser->accepted)
        return parse_head(parser, input, err);
    while (input->size > 0 && parser->remaining == 0) {
        struct slice part = slice_take(input, ATTACH_HEADER_BYTES - parser->header_size);

        memcpy(parser->header + parser->header_size, part.data, part.size);
        parser->header_size += part.size;
        if (parser->header_size == ATTACH_HEADER_BYTES && !open_frame(parser)) {
            error_set(err, ERROR_SANDBOX, "the engine sent a malformed frame on an attach");
            return ATTACH_BROKEN;
        }
    }
    if (input->size == 0)
        return ATTACH_NEED_MORE;
    *payload = slice_take(input, parser->remaining);
    parser->remaining -= payload->size;
    return parser->stream;
}

bool attach_read_complaint(struct slice frames, struct error *err)
{
    struct attach_parser parser = {.accepted = true};
    AUTO_BUF struct buf said = {0};
    struct slice payload;
    enum attach_piece piece;

    while ((piece = attach_parse(&parser, &frames, &payload, err)) != ATTACH_NEED_MORE &&
           piece != ATTACH_BROKEN)
        buf_append(&said, payload);

    const char *text = said.size > 0 ? buf_text(&said) : "it was killed";

    return error_set(err, ERROR_SANDBOX, "%.*s", (int)strcspn(text, "\r\n"), text);
}

void attach_parser_free(struct attach_parser *parser)
{
    buf_free(&parser->head);
}
