#include "runtime/docker/claim.h"

#include "base/json.h"
#include "runtime/docker/create.h"

#define SETTINGS                                                                                             \
    "\"Entrypoint\":[\"/bin/sh\",\"-c\",\"read line\"],\"User\":\"65534:65534\",\"WorkingDir\":\"/\","       \
    "\"OpenStdin\":true,\"StdinOnce\":true,\"AttachStdin\":true,\"StopSignal\":\"SIGKILL\","                 \
    "\"NetworkDisabled\":true,\"Healthcheck\":{\"Test\":[\"NONE\"]},"                                        \
    "\"Labels\":{\"" LABEL_MANAGED "\":\"true\"},"                                                           \
    "\"HostConfig\":{\"AutoRemove\":true,\"NetworkMode\":\"none\",\"CapDrop\":[\"ALL\"]}"

typedef void answer_handler(void *context, const struct http_response *response, const struct error *err);

static void ask(struct claim *claim, struct http_request request, answer_handler *done)
{
    request.timeout_ms = ENGINE_SLOW_MS;
    claim->request = engine_send(claim->engine, request, (struct http_events){.done = done}, claim);
}

static void detach(struct claim *claim)
{
    http_cancel(claim->request);
    claim->request = NULL;
    stream_close(claim->stream);
    claim->stream = NULL;
    attach_parser_free(&claim->parser);
    claim->parser = (struct attach_parser){0};
}

static void fail(struct claim *claim, const struct error *err)
{
    detach(claim);
    claim->done(claim, CLAIM_FAILED, err);
}

/* Returns false, and fails the claim, unless the engine has done as it was asked. */
static bool succeeded(struct claim *claim, const struct http_response *response, const struct error *err)
{
    struct error cause;

    claim->request = NULL;
    if (engine_succeeded(response, err, ERROR_IMAGE, &cause))
        return true;
    fail(claim, &cause);
    return false;
}

static void on_started(void *context, const struct http_response *response, const struct error *err)
{
    struct claim *claim = context;

    if (succeeded(claim, response, err))
        claim->done(claim, CLAIM_HELD, NULL);
}

/* Once the start is under way, its answer says more. A lock lost later can only cost a second build. */
static void on_attach_failed(void *context, const struct error *err)
{
    struct claim *claim = context;

    stream_close(claim->stream);
    claim->stream = NULL;
    if (!claim->parser.accepted)
        fail(claim, err);
}

static void on_attach_data(void *context, struct slice bytes)
{
    struct claim *claim = context;
    struct slice payload;
    struct error err;

    if (claim->parser.accepted)
        return;

    AUTO_FREE char *path = mem_format("/containers/%s/start", claim->id);

    switch (attach_parse(&claim->parser, &bytes, &payload, &err)) {
    case ATTACH_ACCEPTED:
        ask(claim, (struct http_request){.method = "POST", .path = path}, on_started);
        break;
    case ATTACH_BROKEN:
        fail(claim, &err);
        break;
    default:
        break;
    }
}

static void on_created(void *context, const struct http_response *response, const struct error *err)
{
    static const struct stream_events events = {.data = on_attach_data, .failed = on_attach_failed};
    struct claim *claim = context;

    if (response && response->status == HTTP_CONFLICT) {
        claim->request = NULL;
        claim->done(claim, CLAIM_BUSY, NULL);
        return;
    }
    if (!succeeded(claim, response, err))
        return;

    AUTO_FREE char *id = json_to_text(json_get(engine_json(response), "Id"));

    claim->id = http_escape(id ?: "");
    claim->stream = engine_attach(claim->engine, claim->id, &events, claim);
}

void claim_take(struct claim *claim, const char *name, const char *image)
{
    static const char *const headers[] = {"Content-Type: application/json", NULL};
    AUTO_FREE char *path = mem_format("/containers/create?name=%s", name);
    AUTO_BUF struct buf body = {0};

    buf_append_text(&body, "{" SETTINGS);
    json_put_text(&body, "Image", image);
    buf_append_byte(&body, '}');
    ask(claim,
        (struct http_request){.method = "POST", .path = path, .headers = headers, .body = buf_slice(&body)},
        on_created);
}

static void on_removed(void *context, const struct http_response *response UNUSED,
                       const struct error *err UNUSED)
{
    struct claim *claim = context;

    claim->request = NULL;
    claim_abandon(claim);
    claim->done(claim, CLAIM_RELEASED, NULL);
}

void claim_release(struct claim *claim)
{
    AUTO_FREE char *path = mem_format("/containers/%s?force=1&v=1", claim->id);

    ask(claim, (struct http_request){.method = "DELETE", .path = path}, on_removed);
}

void claim_abandon(struct claim *claim)
{
    detach(claim);
    free(claim->id);
    claim->id = NULL;
}
