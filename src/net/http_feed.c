/* A response that is written while it is sent. Until it ends, its writer bounds what is unsent, and that does
 * not count against the server's buffer: a slow reader must not keep other requests waiting. */
#include "net/http_server_private.h"

enum {
    BLOCK_BYTES = 16 * 1024 /* used only for HTTP/1.0, which has no chunks */
};

static ssize_t give_bytes(void *context, UNUSED uint64_t position, char *room, size_t size)
{
    struct http_incoming *request = context;
    struct http_connection *connection = http_connection_of(request);
    struct slice piece = slice_head(buf_slice(&request->unsent), size);

    if (connection->phase != PHASE_FEEDING && !request->is_fed_in_full)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (piece.size == 0 && request->is_fed_in_full)
        return MHD_CONTENT_READER_END_OF_STREAM;
    if (piece.size == 0)
        http_connection_suspend(connection);
    memcpy(room, piece.data, piece.size);
    buf_consume(&request->unsent, piece.size);
    return (ssize_t)piece.size;
}

void http_begin_feed(struct http_incoming *request, const char *content_type)
{
    http_incoming_respond(
        request, HTTP_OK, content_type,
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, give_bytes, request, NULL));
    MHD_add_response_header(request->response, "Cache-Control", "no-store");
    MHD_add_response_header(request->response, "X-Accel-Buffering", "no"); /* or nginx holds it back */
    http_enter(http_connection_of(request), PHASE_FEEDING);
}

struct buf *http_feed(struct http_incoming *request)
{
    http_connection_resume(http_connection_of(request));
    return &request->unsent;
}

size_t http_unsent_bytes(const struct http_incoming *request)
{
    return request->unsent.size;
}

void http_end_feed(struct http_incoming *request)
{
    request->is_fed_in_full = true;
    http_incoming_finish(request, request->unsent.size);
}
