#include "cli/mcp/rpc.h"

#include "base/json.h"

enum {
    MAX_BATCH_MESSAGES = 100
};

/* The answers to an array of messages, which go out together. */
struct rpc_batch {
    struct buf answers;
    size_t references;
};

struct rpc_request {
    struct wire *wire;
    struct rpc_batch *batch; /* may be NULL */
    struct buf id;           /* as it was written */
};

static bool is_id(struct slice value)
{
    /* NaN and Infinity are numbers to the parser, and could not be sent back. */
    return json_type(value) == JSON_STRING ||
           (json_type(value) == JSON_NUMBER && !slice_has(value, 'N') && !slice_has(value, 'I'));
}

static struct rpc_request *new_request(struct wire *wire, struct rpc_batch *batch, struct slice id)
{
    struct rpc_request *request = mem_alloc(sizeof(*request));

    *request = (struct rpc_request){.wire = wire, .batch = batch};
    buf_append(&request->id, is_id(id) ? id : SLICE("null"));
    if (batch)
        batch->references++;
    return request;
}

static void release_batch(struct wire *wire, struct rpc_batch *batch)
{
    if (--batch->references > 0)
        return;
    buf_append_byte(&batch->answers, ']');
    if (batch->answers.size > strlen("[]"))
        wire_send(wire, buf_slice(&batch->answers));
    buf_free(&batch->answers);
    free(batch);
}

void rpc_drop(struct rpc_request *request)
{
    if (request->batch)
        release_batch(request->wire, request->batch);
    buf_free(&request->id);
    free(request);
}

static void respond(struct rpc_request *request, const char *member, struct slice value)
{
    AUTO_BUF struct buf alone = {0};
    struct buf *out = request->batch ? &request->batch->answers : &alone;

    if (request->batch)
        json_comma(out);
    buf_append_text(out, "{\"jsonrpc\":\"2.0\"");
    json_put_raw(out, "id", buf_slice(&request->id));
    json_put_raw(out, member, value);
    buf_append_byte(out, '}');
    if (!request->batch)
        wire_send(request->wire, buf_slice(out));
    rpc_drop(request);
}

void rpc_answer(struct rpc_request *request, struct slice result)
{
    respond(request, "result", result);
}

void rpc_refuse(struct rpc_request *request, int code, const char *message, struct slice data)
{
    AUTO_BUF struct buf error = {0};

    buf_append_byte(&error, '{');
    json_put_number(&error, "code", code);
    json_put_text(&error, "message", message);
    if (data.size > 0)
        json_put_raw(&error, "data", data);
    buf_append_byte(&error, '}');
    respond(request, "error", buf_slice(&error));
}

bool rpc_has_id(const struct rpc_request *request, struct slice id)
{
    return slice_equal(buf_slice(&request->id), id);
}

static bool check_message(struct slice message, struct slice *method, struct slice *params, struct error *err)
{
    struct slice version, id;
    const struct json_field fields[] = {
        {"jsonrpc", JSON_STRING, &version},
        {"method", JSON_STRING, method},
        {"params", JSON_OBJECT, params},
    };

    if (!json_expect(message, JSON_OBJECT, SLICE("message"), err) ||
        !json_pick(message, fields, ARRAY_SIZE(fields), JSON_ALLOW_OTHERS, err))
        return false;
    if (!json_string_is(version, "2.0") || method->size == 0)
        return error_set(err, ERROR_INVALID, "a message needs `\"jsonrpc\": \"2.0\"` and a `method`");
    id = json_get(message, "id");
    return id.size == 0 || is_id(id) || error_set(err, ERROR_INVALID, "`id` must be a string or a number");
}

static void receive_message(struct wire *wire, struct rpc_batch *batch, struct slice message,
                            rpc_handler *handle, void *context)
{
    struct slice id = json_get(message, "id");
    struct slice method = {0}, params = {0};
    struct error err;

    if (check_message(message, &method, &params, &err)) {
        handle(context, id.size > 0 ? new_request(wire, batch, id) : NULL, method, params);
        return;
    }

    bool is_response = json_get(message, "result").size > 0 || json_get(message, "error").size > 0;
    bool is_notification = method.size > 0 && id.size == 0;

    if (!is_response && !is_notification)
        rpc_refuse(new_request(wire, batch, id), RPC_INVALID_REQUEST, err.message, SLICE(""));
}

static void receive_batch(struct wire *wire, struct slice messages, rpc_handler *handle, void *context)
{
    size_t count = 0;

    for (struct json_entry entry = json_entries(messages); json_next(&entry);)
        count++;
    if (count == 0 || count > MAX_BATCH_MESSAGES) {
        AUTO_FREE char *why = mem_format("a batch must have from 1 to %d messages", MAX_BATCH_MESSAGES);

        rpc_refuse(new_request(wire, NULL, SLICE("")), RPC_INVALID_REQUEST, why, SLICE(""));
        return;
    }

    struct rpc_batch *batch = mem_alloc(sizeof(*batch));

    batch->references = 1;
    buf_append_byte(&batch->answers, '[');
    for (struct json_entry entry = json_entries(messages); json_next(&entry);)
        receive_message(wire, batch, entry.value, handle, context);
    release_batch(wire, batch);
}

/* A client waits for ever unless the refusal has its id, so this looks for one in the members before
 * `params`, which is where the bulk is. */
static void refuse_long_line(struct wire *wire, struct slice beginning)
{
    const char *params =
        memmem(beginning.data, MIN(beginning.size, 4096), "\"params\"", strlen("\"params\""));
    AUTO_BUF struct buf head = {0};
    struct slice message;
    struct error err;

    buf_append(&head, slice_head(beginning, params ? (size_t)(params - beginning.data) : 0));
    buf_append_text(&head, "\"params\":null}");

    struct slice id = json_parse(buf_slice(&head), &message, &err) ? json_get(message, "id") : SLICE("");

    rpc_refuse(new_request(wire, NULL, id), RPC_INVALID_REQUEST,
               "the message is over `max_envelope_bytes`: send the data in smaller parts", SLICE(""));
}

void rpc_receive(struct wire *wire, const struct line *line, rpc_handler *handle, void *context)
{
    struct slice value;
    struct error err;

    if (line->too_long)
        refuse_long_line(wire, line->text);
    else if (!json_parse(line->text, &value, &err))
        rpc_refuse(new_request(wire, NULL, SLICE("")), RPC_PARSE_ERROR, err.message, SLICE(""));
    else if (json_type(value) == JSON_ARRAY)
        receive_batch(wire, value, handle, context);
    else
        receive_message(wire, NULL, value, handle, context);
}
