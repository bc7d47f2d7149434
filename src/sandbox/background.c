/* Background commands, `process_output` and `process_kill`. The guest keeps their state (guest/background.h).
 */
#include "sandbox/background.h"

#include "base/clock.h"
#include "base/json.h"
#include "sandbox/process.h"
#include "wire/output.h"

#include <inttypes.h>
#include <math.h>

enum {
    MAX_FILTER_BYTES = 4096,
    MAX_CHARACTER_BYTES = 4,
    MAX_GROWTH = 8,    /* of a byte of output in a result: an escape, and base64 */
    STATE_BYTES = 512, /* of a result, for all but the output */
};

static const struct {
    const char *offset;
    const char *dropped;
} names[FRAME_STREAMS] = {
    [OUTPUT_STDOUT] = {"stdout_offset", "stdout_dropped"},
    [OUTPUT_STDERR] = {"stderr_offset", "stderr_dropped"},
};

bool background_prepare(struct call *call, const struct spec *spec, struct error *err)
{
    if (!spec->for_session)
        return error_set(err, ERROR_INVALID, "`background` needs a session to run in: give a `session_id`");
    if (call->cases || call->wants_files)
        return error_set(err, ERROR_INVALID, "`background` cannot go with `cases` or `outputs`");
    call->run.flags |= RUN_BACKGROUND;
    return true;
}

static bool read_id(struct slice string, uint64_t *id, struct error *err)
{
    AUTO_FREE char *text = json_to_text(string);
    const size_t prefix = strlen(FRAME_PROCESS_PREFIX);
    char *end = NULL;

    if (slice_starts_with(slice_of(text), SLICE(FRAME_PROCESS_PREFIX)) && text[prefix] >= '1' &&
        text[prefix] <= '9')
        *id = strtoull(text + prefix, &end, 10);
    return (end && !*end) ||
           error_set(
               err, ERROR_INVALID,
               "`process_id` must be what `shell` returned with `background`, such as \"" FRAME_PROCESS_PREFIX
               "1\"");
}

static bool read_offset(struct slice number, const char *name, uint64_t *offset, struct error *err)
{
    double value = number.size > 0 ? json_number(number) : 0;

    if (!(value >= 0 && value < 0x1p53 && value == floor(value)))
        return error_set(err, ERROR_INVALID, "`%s` must be a whole number of bytes, from 0", name);
    *offset = (uint64_t)value;
    return true;
}

static bool read_wait(struct slice number, uint64_t *wait_us, struct error *err)
{
    double seconds = number.size > 0 ? json_number(number) : 0;

    if (!(seconds >= 0))
        return error_set(err, ERROR_INVALID, "`wait_seconds` must be 0 or more");
    *wait_us = (uint64_t)ceil(fmin(seconds, 1e9) * US_PER_SECOND);
    return true;
}

/* A read is never cut afterwards, for its offsets would then be wrong. */
static uint64_t excerpt_bytes(uint64_t max_result_bytes)
{
    uint64_t room = (max_result_bytes - MIN(max_result_bytes, STATE_BYTES)) / FRAME_STREAMS / MAX_GROWTH;

    return MAX(MIN(room, FRAME_MAX_EXCERPT_BYTES), MAX_CHARACTER_BYTES);
}

static bool prepare_output(struct call *call, const struct envelope *envelope, UNUSED const struct spec *spec,
                           struct error *err)
{
    struct slice id, offsets[FRAME_STREAMS], filter, wait;
    const struct json_field fields[] = {
        {"process_id", JSON_STRING, &id},
        {names[OUTPUT_STDOUT].offset, JSON_NUMBER, &offsets[OUTPUT_STDOUT]},
        {names[OUTPUT_STDERR].offset, JSON_NUMBER, &offsets[OUTPUT_STDERR]},
        {"filter", JSON_STRING, &filter},
        {"wait_seconds", JSON_NUMBER, &wait},
    };
    struct frame_inquiry inquiry = {.max_bytes = (uint32_t)excerpt_bytes(call->run.max_file_bytes)};
    AUTO_BUF struct buf pattern = {0};

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !read_id(id, &inquiry.id, err) || !read_wait(wait, &inquiry.wait_us, err))
        return false;
    for (size_t i = 0; i < FRAME_STREAMS; i++)
        if (!read_offset(offsets[i], names[i].offset, &inquiry.offsets[i], err))
            return false;
    json_unquote(&pattern, filter);
    if (pattern.size > MAX_FILTER_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "`filter` is over %d bytes", MAX_FILTER_BYTES);
    call->run.max_output_bytes = inquiry.max_bytes;
    frame_put_prefixed(&call->request, FRAME_INQUIRY, 0, BYTES_OF(inquiry), buf_slice(&pattern));
    return true;
}

static bool prepare_kill(struct call *call, const struct envelope *envelope, UNUSED const struct spec *spec,
                         struct error *err)
{
    struct slice id;
    const struct json_field fields[] = {{"process_id", JSON_STRING, &id}};
    struct frame_inquiry inquiry = {.kills = true};

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !read_id(id, &inquiry.id, err))
        return false;
    call->is_urgent = true;
    frame_put(&call->request, FRAME_INQUIRY, 0, BYTES_OF(inquiry));
    return true;
}

static const char *what_stopped(const struct frame_exit *exit)
{
    if (exit->flags & EXIT_CANCELLED)
        return "process_kill";
    if (exit->flags & EXIT_CPU_LIMIT)
        return "cpu_seconds";
    return exit->flags & EXIT_OOM ? "mem_limit" : NULL;
}

/* Leaves the payload's object open, unless the call failed. */
static bool describe_state(const struct call *call, const struct spec *spec, struct frame_process *state,
                           struct answer *answer)
{
    const struct buf *block = &call->outcome.block;
    struct buf *out = &answer->payload;

    if (!process_ran_to_its_end(call, spec, &answer->failure))
        return false;
    if (block->size != sizeof(*state))
        return error_set(&answer->failure, ERROR_SANDBOX, "the guest said nothing of the process");
    memcpy(state, block->data, sizeof(*state));
    buf_printf(out, "{\"process_id\":\"" FRAME_PROCESS_PREFIX "%" PRIu64 "\"", state->id);
    json_put_raw(out, "running", state->running ? SLICE("true") : SLICE("false"));
    if (state->running) {
        json_put_raw(out, "exit_code", SLICE("null"));
    } else {
        json_put_number(out, "exit_code", state->exit.code);
        json_put_text(out, "stopped_by", what_stopped(&state->exit));
    }
    return true;
}

void background_conclude(const struct call *call, const struct spec *spec, struct answer *answer)
{
    struct frame_process state;

    if (describe_state(call, spec, &state, answer))
        buf_append_byte(&answer->payload, '}');
}

static void conclude_kill(const struct call *call, const struct spec *spec, UNUSED size_t max_bytes,
                          struct answer *answer)
{
    background_conclude(call, spec, answer);
}

static void conclude_output(const struct call *call, const struct spec *spec, UNUSED size_t max_bytes,
                            struct answer *answer)
{
    const struct output *outputs[] = {&call->outcome.stdout_stream, &call->outcome.stderr_stream};
    struct buf *out = &answer->payload;
    struct frame_process state = {0};
    bool more = false;

    if (!describe_state(call, spec, &state, answer))
        return;
    for (size_t i = 0; i < FRAME_STREAMS; i++) {
        const struct frame_place *place = &state.places[i];

        output_put(out, (enum output_stream)i, buf_slice(&outputs[i]->bytes), SLICE(""));
        json_put_number(out, names[i].offset, (int64_t)place->offset);
        json_put_number(out, names[i].dropped, (int64_t)place->dropped);
        more |= place->more != 0;
    }
    json_put_raw(out, "more", more ? SLICE("true") : SLICE("false"));
    buf_append_byte(out, '}');
}

const struct tool process_output_tool = {prepare_output, conclude_output};
const struct tool process_kill_tool = {prepare_kill, conclude_kill};
