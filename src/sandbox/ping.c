/* `ping`: the arguments, after a trip through the guest. */
#include "base/json.h"
#include "sandbox/process.h"

static bool prepare(struct call *call, const struct envelope *envelope, UNUSED const struct spec *spec,
                    UNUSED struct error *err)
{
    frame_put(&call->request, FRAME_BLOCK_BEGIN, 0, SLICE(""));
    frame_put(&call->request, FRAME_BLOCK_DATA, 0, envelope->arguments);
    frame_put(&call->request, FRAME_BLOCK_END, 0, SLICE(""));
    call->run.flags |= RUN_ECHO;
    return true;
}

static void conclude(const struct call *call, const struct spec *spec, UNUSED size_t max_bytes,
                     struct answer *answer)
{
    struct slice arguments;

    if (process_ran_to_its_end(call, spec, &answer->failure) &&
        process_block(call, &arguments, &answer->failure))
        buf_append(&answer->payload, arguments);
}

const struct tool ping_tool = {prepare, conclude};
