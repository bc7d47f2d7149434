#include "base/json.h"
#include "sandbox/files.h"
#include "sandbox/process.h"
#include "wire/output.h"

#include <inttypes.h>
#include <signal.h>

bool process_ran_to_its_end(const struct call *call, const struct spec *spec, struct error *err)
{
    const struct outcome *outcome = &call->outcome;

    if (outcome->exit.flags & EXIT_CPU_LIMIT)
        return error_set(err, ERROR_CPU_LIMIT, "the call used more than its `cpu_seconds` of %g",
                         (double)call->run.max_cpu_us / 1e6);
    if (outcome->timed_out && call->is_cancelled)
        return error_set(err, ERROR_CANCELLED, "the call was cancelled while it ran");
    if (outcome->timed_out)
        return error_set(err, ERROR_TIMEOUT,
                         "the call was stopped after %g s; `timeout_seconds` sets that, up to the rule's "
                         "`remote_timeout_seconds`",
                         call->timeout_seconds);
    if (outcome->exit.flags & EXIT_OOM)
        return error_set(err, ERROR_OOM,
                         "the sandbox ran out of memory, of which it has %" PRId64
                         " MiB; use less, or raise the rule's `mem_limit`",
                         spec->memory_bytes >> 20);
    if (outcome->fault)
        return error_set(err, outcome->fault->kind, "%s", outcome->fault->message);
    if (outcome->exit.flags & EXIT_UNKNOWN)
        return error_set(err, ERROR_KILLED,
                         "the call was killed, with its supervisor, from inside the sandbox");
    if (outcome->exit.signal)
        return error_set(err, ERROR_KILLED, "the program was killed by signal %u (%s)", outcome->exit.signal,
                         strsignal(outcome->exit.signal));
    return true;
}

bool process_block(const struct call *call, struct slice *object, struct error *err)
{
    const struct outcome *outcome = &call->outcome;
    struct slice value;

    if (outcome->block_state == BLOCK_NONE)
        return error_set(err, ERROR_NO_RESULT,
                         "the program exited with status %u, and printed no result between the lines "
                         "__PARROT_TOOL_RESULT_BEGIN__ and __PARROT_TOOL_RESULT_END__; see `result.stderr`",
                         outcome->exit.code);
    if (outcome->block_state == BLOCK_TOO_LARGE)
        return error_set(err, ERROR_TOO_LARGE,
                         "the result is over %" PRIu64 " bytes: raise `max_result_bytes`",
                         call->run.max_file_bytes);
    if (!json_parse(buf_slice(&outcome->block), &value, err) ||
        !json_expect(value, JSON_OBJECT, SLICE("ToolResult"), err)) {
        err->kind = ERROR_NO_RESULT;
        return error_wrap(err, "the program's result cannot be read");
    }
    *object = value;
    return true;
}

/* Returns whether anything was dropped. */
static bool put_stream(struct buf *out, enum output_stream stream, const struct output *output)
{
    struct slice bytes = buf_slice(&output->bytes);
    bool truncated = output->total > bytes.size;
    size_t gap = truncated ? output->head_size : bytes.size;

    output_put(out, stream, slice_head(bytes, gap), slice_after(bytes, gap));
    return truncated;
}

static void put_run(struct buf *out, const struct outcome *outcome)
{
    if (outcome->exit.flags & EXIT_UNKNOWN)
        json_put_number(out, "exit_code", 128 + SIGKILL);
    else
        json_put_number(out, "exit_code", outcome->exit.code);

    bool truncated = put_stream(out, OUTPUT_STDOUT, &outcome->stdout_stream);

    if (put_stream(out, OUTPUT_STDERR, &outcome->stderr_stream) || truncated)
        json_put_raw(out, "truncated", SLICE("true"));
}

static void put_files(struct answer *answer, const struct output_file *files, size_t max_bytes)
{
    struct buf *out = &answer->payload;
    size_t without_files = out->size;

    json_key(out, "files");

    size_t start = out->size;

    files_describe(out, files);
    if (out->size - start <= max_bytes)
        return;
    if (!answer->failure.kind)
        error_set(
            &answer->failure, ERROR_TOO_LARGE,
            "the files in `outputs` come to %zu bytes, and a result has room for %zu: ask for fewer, or "
            "raise `max_result_bytes`",
            out->size - start, max_bytes);
    buf_truncate(out, without_files);
}

void process_describe(const struct call *call, size_t max_bytes, struct answer *answer)
{
    const struct outcome *outcome = &call->outcome;

    if (outcome->exit.flags & EXIT_NOT_STARTED)
        return;
    answer->is_output = true;
    buf_append_byte(&answer->payload, '{');
    put_run(&answer->payload, outcome);
    if ((outcome->files || call->wants_files) && !outcome->fault)
        put_files(answer, outcome->files, max_bytes);
    buf_append_byte(&answer->payload, '}');
    if (answer->payload.size <= max_bytes)
        return;

    AUTO_BUF struct buf whole = answer->payload;

    answer->payload = (struct buf){0};
    output_fit(&answer->payload, buf_slice(&whole), max_bytes);
}

void process_conclude(const struct call *call, const struct spec *spec, size_t max_bytes,
                      struct answer *answer)
{
    if (process_ran_to_its_end(call, spec, &answer->failure) && call->outcome.exit.code != 0)
        error_set(&answer->failure, ERROR_EXIT, "the command exited with status %u; see its `stderr`",
                  call->outcome.exit.code);
    process_describe(call, max_bytes, answer);
}
