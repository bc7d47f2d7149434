#include "net/sse.h"

#include "base/json.h"

void sse_put(struct buf *out, const char *name, struct slice json)
{
    buf_printf(out, "event: %s\ndata: ", name);
    json_append_on_one_line(out, json);
    buf_append(out, SLICE("\n\n"));
}

static void take_field(struct buf *value, struct slice line, struct slice label)
{
    if (slice_starts_with(line, label))
        buf_append(value, slice_after(line, label.size));
}

bool sse_next(struct sse_reader *reader)
{
    if (reader->is_whole) {
        buf_clear(&reader->name);
        buf_clear(&reader->data);
        reader->is_whole = false;
    }
    while (!reader->is_whole) {
        struct slice input = buf_slice(&reader->input);
        const char *end = memchr(input.data + reader->searched, '\n', input.size - reader->searched);

        reader->searched = end ? 0 : input.size;
        if (!end)
            return false;

        struct slice line = slice_head(input, (size_t)(end - input.data));

        take_field(&reader->name, line, SLICE("event: "));
        take_field(&reader->data, line, SLICE("data: "));
        reader->is_whole = line.size == 0 && reader->data.size > 0;
        buf_consume(&reader->input, line.size + 1);
    }
    return true;
}

void sse_free(struct sse_reader *reader)
{
    buf_free(&reader->input);
    buf_free(&reader->name);
    buf_free(&reader->data);
}
