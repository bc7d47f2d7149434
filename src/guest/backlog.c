#include "guest/backlog.h"

#include "base/utf8.h"
#include "guest/lines.h"

void backlog_append(struct backlog *backlog, struct slice bytes, size_t max_bytes)
{
    buf_append(&backlog->bytes, bytes);
    if (backlog->bytes.size <= max_bytes)
        return;

    size_t excess = backlog->bytes.size - max_bytes;

    backlog->starts_within_line = backlog->bytes.data[excess - 1] != '\n';
    backlog->start += excess;
    buf_consume(&backlog->bytes, excess);
}

static void drop(struct excerpt *excerpt, uint64_t count)
{
    excerpt->place.offset += count;
    excerpt->place.dropped += count;
}

static void take(struct excerpt *excerpt, struct slice bytes)
{
    memcpy(excerpt->bytes + excerpt->size, bytes.data, bytes.size);
    excerpt->size += bytes.size;
    excerpt->place.offset += bytes.size;
}

/* Of a character or line that has lost its start, the rest is dropped too. */
static struct slice find_unread(const struct backlog *backlog, const struct reading *reading,
                                struct excerpt *excerpt)
{
    struct slice kept = buf_slice(&backlog->bytes);

    if (reading->filter && !reading->is_final)
        kept = lines_complete(kept);
    if (excerpt->place.offset < backlog->start) {
        size_t remnant = reading->filter && backlog->starts_within_line
                             ? lines_first(kept).size
                             : kept.size - utf8_without_remnant(kept).size;

        if (kept.size == 0) /* the line that lost its start goes on */
            return kept;
        drop(excerpt, backlog->start + remnant - excerpt->place.offset);
    }
    return slice_after(kept, (size_t)(excerpt->place.offset - backlog->start));
}

static void read_characters(struct slice text, const struct reading *reading, struct excerpt *excerpt)
{
    bool more = text.size > reading->max_bytes;

    take(excerpt,
         reading->is_final && !more ? text : utf8_without_stub(slice_head(text, reading->max_bytes)));
    excerpt->place.more = more;
}

/* A line that no excerpt has room for loses its end. */
static bool read_lines(struct slice text, const struct reading *reading, struct excerpt *excerpt,
                       struct error *err)
{
    struct slice line;

    while (pattern_find_line(reading->filter, text, &line, err)) {
        size_t passed = line.size > 0 ? (size_t)(line.data - text.data) : text.size;
        bool fits = excerpt->size + line.size <= reading->max_bytes;

        excerpt->place.offset += passed;
        excerpt->place.more = line.size > 0;
        if (line.size == 0 || (!fits && excerpt->size > 0))
            return true;
        take(excerpt, fits ? line : utf8_without_stub(slice_head(line, reading->max_bytes)));
        if (!fits) {
            drop(excerpt, line.size - excerpt->size);
            return true;
        }
        text = slice_after(text, passed + line.size);
    }
    return false;
}

bool backlog_read(const struct backlog *backlog, const struct reading *reading, struct excerpt *excerpt,
                  struct error *err)
{
    struct slice text = find_unread(backlog, reading, excerpt);

    if (reading->filter)
        return read_lines(text, reading, excerpt, err);
    read_characters(text, reading, excerpt);
    return true;
}
