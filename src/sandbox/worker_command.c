/* A rule's `worker_command`: a program that reads the envelope, and prints a ToolResult between sentinels. */
#include "base/json.h"
#include "sandbox/files.h"
#include "sandbox/process.h"

static bool names_envelope(const struct strlist *command)
{
    for (size_t i = 0; i < command->count; i++)
        if (strstr(command->items[i], "{envelope}"))
            return true;
    return false;
}

static bool prepare(struct call *call, const struct envelope *envelope, const struct spec *spec,
                    struct error *err)
{
    call->run.flags |= RUN_FIND_BLOCKS;
    process_request_each(&call->request, FRAME_ARG, &spec->worker_command);
    if (names_envelope(&spec->worker_command)) {
        call->run.flags |= RUN_NAME_ENVELOPE;
        files_request_one(&call->request, SLICE(FRAME_ASIDE ".envelope.json"), 0600, envelope->json);
    } else {
        frame_put(&call->request, FRAME_STDIN, 0, envelope->json);
    }
    return process_request_env(&call->request, envelope, spec, (struct slice){0}, err);
}

static void conclude(const struct call *call, const struct spec *spec, size_t max_bytes,
                     struct answer *answer)
{
    if (!process_ran_to_its_end(call, spec, &answer->failure) ||
        !process_block(call, &answer->tool_result, &answer->failure))
        process_describe(call, max_bytes, answer);
}

const struct tool worker_command_tool = {prepare, conclude};
