#include "sandbox/tool.h"

#include "base/clock.h"
#include "sandbox/cases.h"

#include <math.h>

static const struct tool *choose(const struct envelope *envelope, const struct route *route,
                                 struct error *err)
{
    static const struct tool *const builtins[] = {
        [BUILTIN_PING] = &ping_tool,
        [BUILTIN_SHELL] = &shell_tool,
        [BUILTIN_PYTHON] = &python_tool,
        [BUILTIN_PROCESS_OUTPUT] = &process_output_tool,
        [BUILTIN_PROCESS_KILL] = &process_kill_tool,
        [BUILTIN_READ_FILE] = &read_file_tool,
        [BUILTIN_WRITE_FILE] = &write_file_tool,
        [BUILTIN_EDIT_FILE] = &edit_file_tool,
        [BUILTIN_GREP] = &grep_tool,
        [BUILTIN_GLOB] = &glob_tool,
        [BUILTIN_SESSION_CLOSE] = NULL, /* the worker's own business */
    };

    if (route->builtin)
        return builtins[route->builtin];
    if (route->target->spec->worker_command.count > 0)
        return &worker_command_tool;
    if (envelope->import_path)
        return &import_tool;
    error_set(err, ERROR_NO_RULE,
              "`%s` is not a built-in tool, and rule `%s` has no `worker_command` to run it", route->tool,
              route->target->key);
    return NULL;
}

double tool_timeout(const struct envelope *envelope, const struct rule *rule)
{
    if (envelope->timeout_seconds == 0)
        return rule->timeout_seconds > 0 ? rule->timeout_seconds : DEFAULT_TIMEOUT_SECONDS;
    return rule->timeout_seconds > 0 ? fmin(envelope->timeout_seconds, rule->timeout_seconds)
                                     : envelope->timeout_seconds;
}

const struct tool *tool_prepare(struct call *call, const struct envelope *envelope, const struct route *route,
                                const struct spec *spec, size_t max_result_bytes, struct error *err)
{
    const struct tool *tool = choose(envelope, route, err);

    if (!tool)
        return NULL;
    if (builtin_traits(route->builtin)->purpose == BUILTIN_FOR_FILES && !spec->workdir) {
        error_set(err, ERROR_BAD_ENVELOPE,
                  "`%s` needs a workspace: send a `session_id`, or give rule `%s` a `workdir`", route->tool,
                  route->target->key);
        return NULL;
    }
    call->timeout_seconds = tool_timeout(envelope, route->target);
    call->run = (struct frame_run){
        .max_output_bytes = (uint64_t)spec->max_output_bytes,
        .max_file_bytes = max_result_bytes,
        .max_cpu_us = (uint64_t)ceil(fmin(envelope->cpu_seconds, 1e9) * US_PER_SECOND),
    };
    if (tool->prepare(call, envelope, spec, err))
        return tool;
    if (err->kind == ERROR_INVALID)
        err->kind = ERROR_BAD_ENVELOPE;
    error_wrap(err, "in the arguments of `%s`", route->tool);
    return NULL;
}

bool tool_conclude(const struct tool *tool, struct call *call, const struct spec *spec, size_t max_bytes,
                   struct answer *answer)
{
    if (!call->cases) {
        answer->cost = outcome_cost(&call->outcome);
        tool->conclude(call, spec, max_bytes, answer);
        return true;
    }
    if (cases_advance(call, tool, spec, max_bytes))
        return false;
    cases_conclude(call, answer);
    return true;
}

void tool_release(struct call *call)
{
    buf_free(&call->request);
    outcome_free(&call->outcome);
    cases_free(call->cases);
    call->cases = NULL;
}
