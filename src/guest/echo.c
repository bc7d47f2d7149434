#include "guest/echo.h"

bool echo_take(struct link *link, struct frame frame)
{
    struct frame_run run;

    if (frame.type == FRAME_BLOCK_BEGIN || frame.type == FRAME_BLOCK_DATA || frame.type == FRAME_BLOCK_END) {
        uint32_t credit = (uint32_t)frame.whole.size;

        buf_append(&link->output, frame.whole);
        if (frame.flags & FRAME_MORE)
            frame_put(&link->output, FRAME_CREDIT, frame.call, BYTES_OF(credit));
        return true;
    }
    if (frame.type != FRAME_RUN || !frame_take_prefix(&frame, &run, sizeof(run)) || !(run.flags & RUN_ECHO))
        return false;
    link_put_exit(link, frame.call, &(struct frame_exit){.flags = EXIT_NOT_STARTED});
    link_put_release(link, frame.call, NULL);
    return true;
}
