#include "tests/fuzz/guest.h"

static const struct kind {
    char letter;
    enum frame_type type;
    size_t least_size; /* a shorter payload is padded with zeros */
    bool follows_on;   /* the payload gets the offset at which the last such frame ended */
} kinds[] = {
    {'o', FRAME_STDOUT, .follows_on = true},
    {'e', FRAME_STDERR, .follows_on = true},
    {'O', .type = FRAME_STDOUT},
    {'E', .type = FRAME_STDERR},
    {'L', .type = FRAME_LIVE_STDOUT},
    {'M', .type = FRAME_LIVE_STDERR},
    {'f', .type = FRAME_FILE},
    {'d', .type = FRAME_FILE_DATA},
    {'<', .type = FRAME_BLOCK_BEGIN},
    {'b', .type = FRAME_BLOCK_DATA},
    {'p', FRAME_BLOCK_DATA, .least_size = sizeof(struct frame_process)},
    {'>', .type = FRAME_BLOCK_END},
    {'w', .type = FRAME_WAITING},
    {'s', .type = FRAME_STARTED},
    {'c', .type = FRAME_CREDIT},
    {'z', .type = FRAME_ASLEEP},
    {'g', .type = FRAME_BACKGROUND},
    {'!', .type = FRAME_FAULT},
    {'x', FRAME_EXIT, .least_size = sizeof(struct frame_exit)},
    {'X', .type = FRAME_EXIT},
    {'r', .type = FRAME_READY},
    {'t', .type = FRAME_RETIRE},
};

static const struct kind *kind_of(struct slice field)
{
    for (size_t i = 0; field.size > 0 && i < ARRAY_SIZE(kinds); i++)
        if (kinds[i].letter == field.data[0])
            return &kinds[i];
    return NULL;
}

void guest_write(struct buf *frames, struct slice script, uint32_t id_step)
{
    uint64_t offsets[FRAME_STREAMS] = {0};

    for (uint32_t id = id_step; script.size > 0;) {
        AUTO_BUF struct buf payload = {0};
        struct slice field = take_field(&script, '|');
        const struct kind *kind = kind_of(field);

        if (!kind) {
            buf_append(frames, field);
            continue;
        }
        if (kind->follows_on) {
            buf_append(&payload, BYTES_OF(offsets[kind->type == FRAME_STDERR]));
            offsets[kind->type == FRAME_STDERR] += field.size - 1;
        }
        buf_append(&payload, slice_after(field, 1));
        while (payload.size < kind->least_size)
            buf_append_byte(&payload, 0);
        frame_put(frames, kind->type, id, buf_slice(&payload));
        if (kind->type == FRAME_READY) {
            id += id_step;
            offsets[0] = offsets[1] = 0;
        }
    }
}
