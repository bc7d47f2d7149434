/* The tools that run on the guest's Python: the built-in `python`, and the runner for `tool_import_path`. */
#include "base/json.h"
#include "sandbox/cases.h"
#include "sandbox/files.h"
#include "sandbox/process.h"

#define SCRIPT "main.py"
#define FIGURES "__figures__/*.png"

/* Whether the interpreter, the C library or a common preload reads the variable only when it is loaded. */
static bool is_read_at_start(struct slice name)
{
    static const char *const names[] = {"HOME",  "LANG",   "LANGUAGE",      "TZ",
                                        "TZDIR", "TMPDIR", "GLIBC_TUNABLES"};
    static const char *const prefixes[] = {"PYTHON",    "LD_",  "LC_",  "MALLOC_", "OMP_",
                                           "OPENBLAS_", "MKL_", "NPY_", "MPL"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (slice_equal(name, slice_of(names[i])))
            return true;
    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (slice_starts_with(name, slice_of(prefixes[i])))
            return true;
    return false;
}

static bool needs_new_interpreter(const struct spec *spec, struct slice env)
{
    AUTO_BUF struct buf name = {0};

    for (struct json_entry variable = json_entries(env); json_next(&variable); buf_clear(&name)) {
        json_unquote(&name, variable.key);
        if (is_read_at_start(buf_slice(&name)))
            return true;
    }
    return spec->mode == MODE_EPHEMERAL && spec->preload.count == 0; /* a server would fork only once */
}

static bool request_python(struct call *call, const char *order, const struct envelope *envelope,
                           const struct spec *spec, struct slice env, struct error *err)
{
    call->run.flags |= RUN_PYTHON;
    if (!(call->run.flags & RUN_PERSIST) && needs_new_interpreter(spec, env))
        call->run.flags |= RUN_NEW_INTERPRETER;
    frame_put(&call->request, FRAME_ARG, 0, slice_of(order));
    return process_request_env(&call->request, envelope, spec, env, err);
}

static bool prepare_program(struct call *call, const struct envelope *envelope, const struct spec *spec,
                            struct error *err)
{
    struct slice code, input, env, files, outputs, cases, persist;
    const struct json_field fields[] = {
        {"code", JSON_STRING, &code},     {"stdin", JSON_STRING, &input},    {"env", JSON_OBJECT, &env},
        {"files", JSON_OBJECT, &files},   {"outputs", JSON_ARRAY, &outputs}, {"cases", JSON_ARRAY, &cases},
        {"persist", JSON_BOOL, &persist},
    };
    struct buf *request = &call->request;
    AUTO_BUF struct buf script = {0};

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err) ||
        !json_expect(code, JSON_STRING, SLICE("code"), err))
        return false;
    if (json_is_true(persist) && !spec->for_session)
        return error_set(err, ERROR_INVALID,
                         "`persist` keeps variables in a session: give the call a `session_id`");
    call->run.flags |= json_is_true(persist) ? RUN_PERSIST : 0;
    if (!spec->workdir && json_get(files, SCRIPT).size > 0)
        return error_set(err, ERROR_INVALID,
                         "`code` becomes " SCRIPT ", so `files` cannot have one: rename it");
    if (!request_python(call, "program", envelope, spec, env, err) || !files_request(request, files, err))
        return false;
    json_unquote(&script, code);
    files_request_one(request, SLICE(FRAME_ASIDE SCRIPT), 0644, buf_slice(&script));
    frame_put(request, FRAME_GLOB, 0, SLICE(FRAME_ASIDE FIGURES));
    call->wants_files = outputs.size > 0;
    return files_request_outputs(request, outputs, err) && cases_prepare(call, input, cases, err);
}

/* Tells the caller what became of the variables, unless that goes without saying. */
static void describe_interpreter(const struct outcome *outcome, struct error *failure)
{
    bool is_lost = outcome->block_state == BLOCK_NONE || outcome->exit.signal;

    if (is_lost && (!failure->kind || failure->kind == ERROR_EXIT))
        error_set(failure, ERROR_KILLED, "the interpreter exited with status %u", outcome->exit.code);
    if (!is_lost && failure->kind != ERROR_TIMEOUT && failure->kind != ERROR_CPU_LIMIT)
        return;

    struct error cause = *failure;

    error_set(failure, cause.kind, "%s; the variables of `persist` %s", cause.message,
              is_lost ? "are lost, and the next call starts a new interpreter" : "are kept");
}

static void conclude_program(const struct call *call, const struct spec *spec, size_t max_bytes,
                             struct answer *answer)
{
    process_conclude(call, spec, max_bytes, answer);
    if ((call->run.flags & RUN_PERSIST) && !(call->outcome.exit.flags & EXIT_NOT_STARTED))
        describe_interpreter(&call->outcome, &answer->failure);
}

/* The runner is told the names that the policy saw, and does not look for them in the envelope. */
static bool prepare_import(struct call *call, const struct envelope *envelope, const struct spec *spec,
                           struct error *err)
{
    if (!request_python(call, "tool", envelope, spec, (struct slice){0}, err))
        return false;
    frame_put(&call->request, FRAME_ARG, 0, slice_of(envelope->import_path));
    if (envelope->method_name)
        frame_put(&call->request, FRAME_ARG, 0, slice_of(envelope->method_name));
    frame_put(&call->request, FRAME_STDIN, 0, envelope->json);
    return true;
}

static bool read_reply(const struct call *call, struct slice *reply, struct error *err)
{
    if (call->outcome.block_state == BLOCK_NONE)
        return error_set(err, ERROR_NO_RESULT,
                         "Python exited with status %u before the tool returned; see `result.stderr`",
                         call->outcome.exit.code);
    if (!process_block(call, reply, err))
        return false;

    AUTO_FREE char *refusal = json_to_text(json_get(*reply, "forbidden"));

    return !refusal || error_set(err, ERROR_FORBIDDEN, "%s", refusal);
}

/* A traceback can be longer than an error's message, so it goes in a ToolResult, around the tool's output. */
static void describe_exception(const struct call *call, struct slice traceback, size_t max_bytes,
                               struct answer *answer)
{
    struct buf whole = {0};

    process_describe(call, max_bytes - MIN(max_bytes, traceback.size), answer);
    buf_append_text(&whole, "{\"success\":false");
    json_put_raw(&whole, "error", traceback);
    if (answer->payload.size > 0)
        json_put_raw(&whole, "result", buf_slice(&answer->payload));
    buf_append_byte(&whole, '}');
    buf_free(&answer->payload);
    answer->payload = whole;
    answer->tool_result = buf_slice(&answer->payload);
}

static void conclude_import(const struct call *call, const struct spec *spec, size_t max_bytes,
                            struct answer *answer)
{
    struct slice reply = {0};

    if (!process_ran_to_its_end(call, spec, &answer->failure) || !read_reply(call, &reply, &answer->failure))
        process_describe(call, max_bytes, answer);
    else if (json_get(reply, "error").size > 0)
        describe_exception(call, json_get(reply, "error"), max_bytes, answer);
    else if (json_type(json_get(reply, "tool_result")) == JSON_OBJECT)
        answer->tool_result = json_get(reply, "tool_result");
    else
        answer->tool_result = reply;
}

const struct tool python_tool = {prepare_program, conclude_program};
const struct tool import_tool = {prepare_import, conclude_import};
