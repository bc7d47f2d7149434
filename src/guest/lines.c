#include "guest/lines.h"

#include "base/utf8.h"

typedef signed char lanes __attribute__((vector_size(16)));

uint64_t lines_count_ends(struct slice text)
{
    uint64_t count = 0;
    size_t at = 0;

    while (text.size - at >= sizeof(lanes)) {
        lanes sums = {0};
        lanes bytes;

        for (int round = 0; round < INT8_MAX && text.size - at >= sizeof(bytes); round++) {
            memcpy(&bytes, text.data + at, sizeof(bytes));
            sums -= (lanes)(bytes == '\n');
            at += sizeof(bytes);
        }
        for (size_t i = 0; i < sizeof(sums); i++)
            count += (uint8_t)sums[i];
    }
    for (; at < text.size; at++)
        count += text.data[at] == '\n';
    return count;
}

struct slice lines_head(struct slice text, uint64_t count)
{
    size_t size = count >= text.size ? text.size : 0;

    for (; count > 0 && size < text.size; count--)
        size += lines_first(slice_after(text, size)).size;
    return slice_head(text, size);
}

struct slice lines_tail(struct slice text, uint64_t count)
{
    size_t start = text.size;

    for (; count > 0 && start > 0; count--)
        start = lines_complete(slice_head(text, start - 1)).size;
    return slice_after(text, start);
}

struct slice line_cut(struct slice line, size_t size)
{
    if (line.size <= size)
        return line;

    struct slice whole = utf8_without_stub(slice_head(line, size));

    return whole.size > 0 ? whole : slice_head(line, size);
}
