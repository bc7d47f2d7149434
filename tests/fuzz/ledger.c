/* Kafka commit metadata. The input is the committed offset, a line end, and the metadata. */
#include "tests/fuzz/fuzz.h"

#include "queues/kafka/ledger.h"

#define AUTO_LEDGER CLEANUP(ledger_free)

static void require_order(const struct ledger *ledger, int64_t offset)
{
    size_t count = 0;

    for (const struct entry *entry = ledger->entries; entry; entry = entry->next, count++) {
        REQUIRE(entry->offset >= offset && entry->offset < ledger->frontier);
        offset = entry->offset + 1;
    }
    REQUIRE(count == ledger->count && ledger->frontier >= offset);
}

/* A ledger that does not fit may lose its end, as long as all of that is to be read again. */
static void require_round_trip(const struct ledger *ledger)
{
    AUTO_BUF struct buf metadata = {0};
    int64_t offset = ledger_encode(ledger, &metadata);
    AUTO_LEDGER struct ledger back = ledger_decode(offset, buf_slice(&metadata));
    const struct entry *entry = ledger->entries;

    REQUIRE(metadata.size <= LEDGER_MAX_METADATA_BYTES);
    for (const struct entry *copy = back.entries; copy; copy = copy->next, entry = entry->next)
        REQUIRE(entry && copy->offset == entry->offset && copy->attempts == entry->attempts);
    REQUIRE(back.frontier == (entry ? entry->offset : ledger->frontier));
}

FUZZ(ledger)
{
    AUTO_FREE char *number = text_of(take_field(&input, '\n'));
    int64_t offset = strtoll(number, NULL, 10);
    AUTO_LEDGER struct ledger ledger = ledger_decode(offset, input);

    require_order(&ledger, offset);
    if (offset >= 0)
        require_round_trip(&ledger);
}
