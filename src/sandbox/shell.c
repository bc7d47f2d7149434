/* `shell`: a command, with its input, environment and files. */
#include "base/json.h"
#include "sandbox/background.h"
#include "sandbox/cases.h"
#include "sandbox/files.h"
#include "sandbox/process.h"

static bool request_command(struct buf *request, struct slice command, const struct spec *spec,
                            struct error *err)
{
    if (!json_expect(command, JSON_STRING | JSON_ARRAY, SLICE("command"), err))
        return false;
    if (json_type(command) == JSON_STRING) {
        process_request_each(request, FRAME_ARG, &spec->shell);
        return process_request_text(request, FRAME_ARG, command, "command", err);
    }

    size_t words = 0;

    for (struct json_entry word = json_entries(command); json_next(&word); words++)
        if (!process_request_text(request, FRAME_ARG, word.value, "command[]", err))
            return false;
    return words > 0 || error_set(err, ERROR_INVALID, "`command` is an empty array: name a program");
}

static bool prepare(struct call *call, const struct envelope *envelope, const struct spec *spec,
                    struct error *err)
{
    struct slice command, input, env, cwd, files, outputs, cases, background;
    const struct json_field fields[] = {
        {"command", JSON_STRING | JSON_ARRAY, &command},
        {"stdin", JSON_STRING, &input},
        {"env", JSON_OBJECT, &env},
        {"cwd", JSON_STRING, &cwd},
        {"files", JSON_OBJECT, &files},
        {"outputs", JSON_ARRAY, &outputs},
        {"cases", JSON_ARRAY, &cases},
        {"background", JSON_BOOL, &background},
    };
    struct buf *request = &call->request;

    if (!json_pick(envelope->arguments, fields, ARRAY_SIZE(fields), JSON_REFUSE_OTHERS, err))
        return false;
    call->run.flags |= json_type(command) == JSON_STRING ? RUN_IN_SHELL : 0;
    call->wants_files = outputs.size > 0;
    return request_command(request, command, spec, err) &&
           process_request_env(request, envelope, spec, env, err) && files_request_cwd(request, cwd, err) &&
           files_request(request, files, err) && files_request_outputs(request, outputs, err) &&
           cases_prepare(call, input, cases, err) &&
           (!json_is_true(background) || background_prepare(call, spec, err));
}

static void conclude(const struct call *call, const struct spec *spec, size_t max_bytes,
                     struct answer *answer)
{
    if (call->run.flags & RUN_BACKGROUND)
        background_conclude(call, spec, answer);
    else
        process_conclude(call, spec, max_bytes, answer);
}

const struct tool shell_tool = {prepare, conclude};
