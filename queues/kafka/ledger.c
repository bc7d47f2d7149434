#include "queues/kafka/ledger.h"

#include <inttypes.h>
#include <utlist.h>

#define HEADING "toolq1 %" PRId64 " "

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

enum {
    DIGIT_BITS = 5,
    DIGIT_MORE = 1 << DIGIT_BITS,
    MOST_DIGITS = 12,

    /* Left for the heading, the frontier, and the rare job whose attempts need a second digit. */
    SLACK_BYTES = 256,
};

static void put_number(struct buf *out, int64_t number)
{
    for (; number >= DIGIT_MORE; number >>= DIGIT_BITS)
        buf_append_byte(out, digits[DIGIT_MORE + number % DIGIT_MORE]);
    buf_append_byte(out, digits[number]);
}

static size_t number_size(int64_t number)
{
    size_t size = 1;

    while ((number >>= DIGIT_BITS) > 0)
        size++;
    return size;
}

static bool take_number(struct slice *text, int64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < MIN(text->size, MOST_DIGITS); i++) {
        const char *digit = memchr(digits, text->data[i], sizeof(digits) - 1);

        if (!digit)
            return false;
        *number |= (int64_t)((digit - digits) % DIGIT_MORE) << (DIGIT_BITS * i);
        if (digit - digits < DIGIT_MORE) {
            *text = slice_after(*text, i + 1);
            return true;
        }
    }
    return false;
}

static struct entry *append(struct ledger *ledger, int64_t offset, unsigned attempts)
{
    struct entry *entry = mem_alloc(sizeof(*entry));

    entry->offset = offset;
    entry->attempts = attempts;
    DL_APPEND(ledger->entries, entry);
    ledger->count++;
    return entry;
}

static bool decode_steps(struct ledger *ledger, struct slice steps)
{
    for (int64_t distance, attempts;;) {
        if (!take_number(&steps, &distance) || (distance == 0 && ledger->count > 0) ||
            __builtin_add_overflow(ledger->frontier, distance, &ledger->frontier))
            return false;
        if (steps.size == 0)
            return true;
        if (!take_number(&steps, &attempts))
            return false;
        append(ledger, ledger->frontier, (unsigned)MIN(attempts, INT32_MAX));
    }
}

struct ledger ledger_decode(int64_t offset, struct slice metadata)
{
    AUTO_FREE char *heading = mem_format(HEADING, offset);
    struct ledger ledger = {.frontier = offset};

    if (offset < 0 || !slice_starts_with(metadata, slice_of(heading)) ||
        !decode_steps(&ledger, slice_after(metadata, strlen(heading)))) {
        ledger_free(&ledger);
        ledger.frontier = offset;
    }
    ledger.unread = ledger.entries;
    return ledger;
}

int64_t ledger_lowest(const struct ledger *ledger)
{
    return ledger->entries ? ledger->entries->offset : ledger->frontier;
}

int64_t ledger_encode(const struct ledger *ledger, struct buf *metadata)
{
    int64_t previous = ledger_lowest(ledger);
    const struct entry *entry = ledger->entries;

    /* Should the slack ever run out, the frontier moves back: what is past it may run again, and none is
     * lost. */
    buf_printf(metadata, HEADING, previous);
    for (; entry && metadata->size + 3 * MOST_DIGITS <= LEDGER_MAX_METADATA_BYTES; entry = entry->next) {
        put_number(metadata, entry->offset - previous);
        put_number(metadata, entry->attempts);
        previous = entry->offset;
    }
    put_number(metadata, (entry ? entry->offset : ledger->frontier) - previous);
    return ledger_lowest(ledger);
}

/* Finishing a job joins two distances, which never takes more digits than they did. */
bool ledger_has_room(const struct ledger *ledger, int64_t offset)
{
    const size_t room = LEDGER_MAX_METADATA_BYTES - SLACK_BYTES;
    int64_t previous = ledger_lowest(ledger);
    const struct entry *entry;
    size_t size = 0;

    /* Entries still unread at the frontier are gone from Kafka, and only reading on will drop them. */
    if (offset < ledger->frontier || ledger->unread || ledger->count < room / (MOST_DIGITS + 1))
        return true;
    DL_FOREACH(ledger->entries, entry) {
        size += number_size(entry->offset - previous) + 1;
        previous = entry->offset;
    }
    return size < room;
}

void ledger_finish(struct ledger *ledger, struct entry *entry)
{
    if (ledger->unread == entry)
        ledger->unread = entry->next;
    DL_DELETE(ledger->entries, entry);
    ledger->count--;
    free(entry);
}

struct entry *ledger_read(struct ledger *ledger, int64_t offset)
{
    for (struct entry *entry; (entry = ledger->unread) && entry->offset <= offset;) {
        ledger->unread = entry->next;
        if (entry->offset == offset)
            return entry;
        if (!entry->holder)
            ledger_finish(ledger, entry);
    }
    if (offset < ledger->frontier)
        return NULL;
    ledger->frontier = offset + 1;
    return append(ledger, offset, 0);
}

void ledger_merge(struct ledger *ledger, struct ledger *committed, void (*overtaken)(void *holder))
{
    const struct entry *theirs = committed->entries;
    struct entry *ours;
    struct entry *next;

    DL_FOREACH_SAFE(ledger->entries, ours, next) {
        while (theirs && theirs->offset < ours->offset)
            theirs = theirs->next;

        bool listed = theirs && theirs->offset == ours->offset;
        bool finished = !listed && ours->offset < committed->frontier;
        bool begun_again = listed && theirs->attempts > ours->attempts;

        if (ours->holder && (finished || begun_again)) {
            overtaken(ours->holder);
            ours->holder = NULL;
        }
        if (begun_again)
            ours->attempts = theirs->attempts;
        if (finished)
            ledger_finish(ledger, ours);
    }
    for (; theirs; theirs = theirs->next)
        if (theirs->offset >= ledger->frontier)
            append(ledger, theirs->offset, theirs->attempts);
    ledger->frontier = MAX(ledger->frontier, committed->frontier);
    ledger->unread = ledger->entries;
    ledger_free(committed);
}

void ledger_free(struct ledger *ledger)
{
    struct entry *entry;
    struct entry *next;

    DL_FOREACH_SAFE(ledger->entries, entry, next)
        free(entry);
    *ledger = (struct ledger){.frontier = -1};
}
