#include "base/json.h"
#include "base/utf8.h"
#include "sandbox/files.h"
#include "sandbox/process.h"

#include <inttypes.h>
#include <signal.h>

bool process_ran_to_its_end(const struct call *call, const struct spec *spec, struct error *err)
{
    const struct outcome *outcome = &call->outcome;

    if (outcome->exit.flags & EXIT_CPU_LIMIT)
        return error_set(err, ERROR_CPU_LIMIT, "the call used more than its `cpu_seconds` of %g",
                         (double)call->run.max_cpu_us / 1e6);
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

static bool continues_character(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* The head and tail of a stream, at most `limit` bytes together, without a character cut in two between. */
static struct slice head_and_tail(const struct output *output, size_t limit, struct buf *joined)
{
    struct slice bytes = buf_slice(&output->bytes);

    if (output->total <= MIN(limit, bytes.size))
        return bytes;

    size_t gap = output->total > bytes.size ? output->head_size : bytes.size / 2;
    struct slice head = slice_head(bytes, MIN(gap, limit / 2));
    struct slice tail = slice_after(bytes, MAX(gap, bytes.size - MIN(bytes.size, limit - head.size)));

    for (size_t back = 1; back <= MIN(head.size, 3); back++) {
        struct slice last = slice_after(head, head.size - back);

        if (continues_character(last.data[0]))
            continue;
        if (utf8_measure(last) == -(int)back)
            head.size -= back;
        break;
    }
    for (int i = 0; i < 3 && tail.size > 0 && continues_character(tail.data[0]); i++)
        tail = slice_after(tail, 1);
    buf_append(joined, head);
    buf_append(joined, tail);
    return buf_slice(joined);
}

/* Returns whether anything was dropped. */
static bool put_stream(struct buf *out, const char *name, const char *exact_name, const struct output *output,
                       size_t limit)
{
    AUTO_BUF struct buf joined = {0};
    struct slice kept = head_and_tail(output, limit, &joined);

    json_key(out, name);
    if (!json_quote(out, kept)) {
        json_put_raw(out, exact_name, SLICE("\""));
        base64_encode(out, kept);
        buf_append_byte(out, '"');
    }
    return kept.size < output->total;
}

static void describe(struct buf *out, const struct outcome *outcome, size_t stream_limit, struct slice files)
{
    buf_clear(out);
    buf_append_byte(out, '{');
    if (outcome->exit.flags & EXIT_UNKNOWN)
        json_put_number(out, "exit_code", 128 + SIGKILL);
    else
        json_put_number(out, "exit_code", outcome->exit.code);

    bool truncated = put_stream(out, "stdout", "stdout_base64", &outcome->stdout_stream, stream_limit);

    if (put_stream(out, "stderr", "stderr_base64", &outcome->stderr_stream, stream_limit) || truncated)
        json_put_raw(out, "truncated", SLICE("true"));
    if (files.size > 0)
        json_put_raw(out, "files", files);
    buf_append_byte(out, '}');
}

void process_describe(const struct call *call, size_t max_bytes, struct answer *answer)
{
    const struct outcome *outcome = &call->outcome;
    size_t stream_limit = MAX(outcome->stdout_stream.bytes.size, outcome->stderr_stream.bytes.size);
    AUTO_BUF struct buf files = {0};

    if (outcome->exit.flags & EXIT_NOT_STARTED)
        return;
    if ((outcome->files || call->wants_files) && !outcome->fault)
        files_describe(&files, outcome->files);
    if (files.size > max_bytes) {
        if (!answer->failure.kind)
            error_set(
                &answer->failure, ERROR_TOO_LARGE,
                "the files in `outputs` come to %zu bytes, and a result has room for %zu: ask for fewer, or "
                "raise `max_result_bytes`",
                files.size, max_bytes);
        buf_free(&files);
    }
    for (;;) {
        describe(&answer->payload, outcome, stream_limit, buf_slice(&files));
        if (answer->payload.size <= max_bytes || stream_limit == 0)
            return;

        /* Escapes make the size hard to foretell, so aim a little low, and look again. */
        double fitting = (double)(max_bytes - files.size) / (double)(answer->payload.size - files.size);

        stream_limit = (size_t)((double)stream_limit * fitting * 0.95);
    }
}

void process_conclude(const struct call *call, const struct spec *spec, size_t max_bytes,
                      struct answer *answer)
{
    if (process_ran_to_its_end(call, spec, &answer->failure) && call->outcome.exit.code != 0)
        error_set(&answer->failure, ERROR_EXIT, "the command exited with status %u; see its `stderr`",
                  call->outcome.exit.code);
    process_describe(call, max_bytes, answer);
}
