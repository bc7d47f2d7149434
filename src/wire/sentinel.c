#include "wire/sentinel.h"

#include "base/memory.h"
#include "base/vector.h"

static const struct marker {
    struct slice text;
    enum sentinel_event event;
} markers[] = {
#define MARKER(text, event)                                                                                  \
    {                                                                                                        \
        {text, sizeof(text) - 1}, event                                                                      \
    }
    MARKER(SENTINEL_BEGIN_MARKER "\n", SENTINEL_BEGIN),
    MARKER(SENTINEL_BEGIN_MARKER "\r\n", SENTINEL_BEGIN),
    MARKER("\n" SENTINEL_END_MARKER, SENTINEL_END),
};

/* The marker that `text` starts with, or would if it went on. */
static const struct marker *marker_at(const struct sentinel *scanner, struct slice text)
{
    if (text.data[0] != '_' && (text.data[0] != '\n' || !scanner->in_block))
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(markers); i++)
        if (slice_starts_with(text, slice_head(markers[i].text, text.size)))
            return &markers[i];
    return NULL;
}

/* The second byte of every marker is an underscore. */
static ALWAYS_INLINE marks mark_openings(const char *at)
{
    return ((vector_at(at) == '_') | (vector_at(at) == '\n')) & (vector_at(at + 1) == '_');
}

static void pass_on(const struct sentinel *scanner, struct slice text, size_t from, size_t to)
{
    if (scanner->in_block && from < to)
        scanner->found(scanner->context, SENTINEL_DATA, (struct slice){text.data + from, to - from});
}

/* Deals with the first `count` bytes of `text`, and with the rest of a marker that starts among them.
 * Returns how many bytes that came to. */
static size_t scan(struct sentinel *scanner, struct slice text, size_t count)
{
    size_t passed = 0;
    size_t at = 0;

    while (at < count) {
        struct slice rest = slice_after(text, at);
        const struct marker *marker = marker_at(scanner, rest);

        if (!marker) {
            at = (size_t)(vector_skip(rest.data + 1, text.data + count - 1, mark_openings) - text.data);
            continue;
        }
        pass_on(scanner, text, passed, at);
        if (rest.size < marker->text.size) {
            memcpy(scanner->held, rest.data, rest.size);
            scanner->held_size = rest.size;
            return text.size;
        }
        scanner->in_block = marker->event == SENTINEL_BEGIN;
        scanner->found(scanner->context, marker->event, SLICE(""));
        at += marker->text.size;
        passed = at;
    }
    pass_on(scanner, text, passed, at);
    return at;
}

void sentinel_feed(struct sentinel *scanner, struct slice bytes)
{
    size_t held = scanner->held_size;

    if (held > 0 && bytes.size > 0) {
        char joined[2 * sizeof(scanner->held)];
        struct slice next = slice_head(bytes, sizeof(scanner->held));

        memcpy(joined, scanner->held, held);
        memcpy(joined + held, next.data, next.size);
        scanner->held_size = 0;
        bytes = slice_after(bytes, scan(scanner, (struct slice){joined, held + next.size}, held) - held);
    }
    scan(scanner, bytes, bytes.size);
}
