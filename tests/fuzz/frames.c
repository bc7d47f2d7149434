/* A call, from its envelope to its result, over a real channel to a guest that may say anything. The input is
 * a line with the envelope, and then the guest's part (guest.h). */
#include "tests/fuzz/guest.h"

#include "config/config.h"
#include "sandbox/channel.h"
#include "sandbox/tool.h"

enum {
    MAX_RESULT_BYTES = 400 /* small, so that short inputs reach the limits */
};

#define CONFIG                                                                                               \
    "{\"policy\": {\"defaults\": {\"max_output_bytes\": 128}, \"rules\": {\"*\": \"docker\","                \
    "\"command\": {\"name\": \"docker\", \"options\": {\"worker_command\": [\"run\", \"{envelope}\"]}}},"    \
    "\"aliases\": {\"a:B\": \"command\"}}}"

/* What every way of cutting the input has in common. */
struct request {
    struct loop *loop;
    struct envelope envelope;
    struct route route;
    const struct spec *spec;
};

struct trial {
    const struct request *request;
    struct buf *found;

    struct runtime runtime;
    struct container container;
    const struct container_events *guest;
    void *guest_context;

    struct channel *channel;
    const struct tool *tool;
    struct call call;
    bool wants_slot;
    bool has_failed;
    unsigned answers;
};

static struct container *start(struct runtime *runtime, UNUSED const struct spec *spec,
                               UNUSED const char *rule, const struct container_events *events, void *context)
{
    struct trial *trial = CONTAINER_OF(runtime, struct trial, runtime);

    trial->container.runtime = runtime;
    trial->guest = events;
    trial->guest_context = context;
    return &trial->container;
}

static void write_to_guest(struct container *container, struct slice bytes)
{
    buf_append(CONTAINER_OF(container, struct trial, container)->found, bytes);
}

static void destroy(UNUSED struct container *container)
{
}

static void on_free_slot(void *context)
{
    struct trial *trial = context;

    if (!trial->wants_slot)
        return;
    trial->wants_slot = false;
    channel_place(trial->channel, &trial->call);
}

static void on_vacated(void *context, UNUSED bool was_ping)
{
    on_free_slot(context);
}

static void on_dozed(void *context, bool asleep)
{
    buf_printf(((struct trial *)context)->found, "asleep %d\n", asleep);
}

static void on_spoiled(void *context)
{
    buf_append_text(((struct trial *)context)->found, "spoiled\n");
}

static void on_failed(void *context, const struct error *err)
{
    struct trial *trial = context;

    REQUIRE(err->kind == ERROR_SANDBOX);
    buf_append_text(trial->found, err->message);
    trial->has_failed = true;
}

static void on_closed(UNUSED void *context)
{
}

static void require_result(const struct answer *answer)
{
    static const struct error too_large = {ERROR_TOO_LARGE, "too large"};
    struct result result = {
        .failure = answer->failure.kind ? &answer->failure : NULL,
        .payload = buf_slice(&answer->payload),
        .tool_result = answer->tool_result,
        .facts.cost = &answer->cost,
    };
    AUTO_BUF struct buf text = {0};

    REQUIRE(answer->failure.kind < ERROR_INVALID);
    REQUIRE(answer->cost.cpu_us >= 0 && answer->cost.peak_memory_bytes >= 0);
    if (result.payload.size > 0)
        require_json(result.payload);
    result_write(&text, &result);
    require_json(buf_slice(&text));
    result_fit(&text, MAX_RESULT_BYTES, answer->is_output, &too_large);
    require_json(buf_slice(&text));
    REQUIRE(text.size <= MAX_RESULT_BYTES);
}

static void require_bounds(const struct call *call)
{
    const struct outcome *outcome = &call->outcome;
    size_t file_bytes = 0;

    for (const struct output_file *file = outcome->files; file; file = file->next)
        file_bytes += strlen(file->path) + file->content.size;
    REQUIRE(file_bytes <= MAX_RESULT_BYTES);
    REQUIRE(outcome->block.size <= MAX_RESULT_BYTES && outcome->open_block.size <= MAX_RESULT_BYTES);
    REQUIRE(outcome->stdout_stream.bytes.size <= call->run.max_output_bytes);
    REQUIRE(outcome->stderr_stream.bytes.size <= call->run.max_output_bytes);
}

static void on_ended(struct call *call, const struct error *loss)
{
    struct trial *trial = CONTAINER_OF(call, struct trial, call);
    struct answer answer = {0};

    require_bounds(call);
    call->outcome.run_us = 0;
    trial->wants_slot =
        !loss && !tool_conclude(trial->tool, call, trial->request->spec, MAX_RESULT_BYTES, &answer);
    trial->answers += !trial->wants_slot;
    if (loss || trial->wants_slot)
        return;
    require_result(&answer);
    buf_append_text(trial->found, answer.failure.message);
    buf_append(trial->found, buf_slice(&answer.payload));
    buf_append(trial->found, answer.tool_result);
    buf_free(&answer.payload);
}

static void require_whole_frames(struct slice bytes)
{
    struct frame frame;
    struct error err;

    while (bytes.size > 0)
        REQUIRE(frame_take(&bytes, &frame, &err) && frame.type);
}

static void converse(struct trial *trial, struct reads *reads)
{
    static const struct channel_events events = {
        .ready = on_free_slot,
        .vacated = on_vacated,
        .dozed = on_dozed,
        .spoiled = on_spoiled,
        .failed = on_failed,
        .closed = on_closed,
    };
    static const struct error gone = {ERROR_SANDBOX, "the guest is gone"};
    const struct request *request = trial->request;

    trial->channel = channel_open(request->loop, &trial->runtime, request->spec, "*", &events, trial);
    for (struct slice bytes; !trial->has_failed && reads_next(reads, &bytes);)
        trial->guest->data(trial->guest_context, bytes);
    channel_close(trial->channel, &gone);
    trial->guest->destroyed(trial->guest_context);
    REQUIRE(trial->answers + trial->wants_slot == 1);
}

static void run_call(const void *context, struct reads *reads, struct buf *found)
{
    static const struct runtime_ops ops = {.start = start, .write = write_to_guest, .destroy = destroy};
    static const struct call_events events = {.placed = call_start, .ended = on_ended};
    const struct request *request = context;
    struct trial trial = {request, found, .runtime.ops = &ops, .call.events = &events, .wants_slot = true};
    struct error err;

    trial.tool =
        tool_prepare(&trial.call, &request->envelope, &request->route, request->spec, MAX_RESULT_BYTES, &err);
    if (trial.tool) {
        require_whole_frames(buf_slice(&trial.call.request));
        converse(&trial, reads);
    } else {
        REQUIRE(err.kind > ERROR_NONE && err.kind < ERROR_EXIT);
    }
    tool_release(&trial.call);
}

static bool read_request(struct request *request, struct slice text)
{
    static struct config *config;
    struct error err;

    config = config ?: config_parse(SLICE(CONFIG), &err);
    REQUIRE(config);
    if (!envelope_parse(&request->envelope, text, &err) ||
        !policy_route(config->policy, &request->envelope, &request->route, &err) ||
        request->route.builtin == BUILTIN_SESSION_CLOSE)
        return false;
    request->spec =
        request->envelope.session_id ? request->route.target->session_spec : request->route.target->spec;
    request->loop = loop_new(&err);
    REQUIRE(request->loop);
    return true;
}

FUZZ(frames)
{
    AUTO_BUF struct buf frames = {0};
    AUTO_BUF struct buf found = {0};
    struct request request = {0};

    if (!may_nest_deeply(input) && read_request(&request, take_field(&input, '\n'))) {
        frame_put(&frames, FRAME_HELLO, 0, SLICE(""));
        guest_write(&frames, input, channel_slot_count(request.spec, true) + CHANNEL_MAX_PINGS);
        parse_every_way(run_call, &request, buf_slice(&frames), &found);
    }
    loop_free(request.loop);
    route_free(&request.route);
    envelope_free(&request.envelope);
}
