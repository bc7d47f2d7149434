/* Which of a partition's jobs are finished. No I/O.
 *
 * Jobs finish in any order, and Kafka keeps one offset for a partition. That offset is the lowest unfinished
 * one, and the commit's metadata says the rest:
 *
 *     toolq1 OFFSET STEPS
 *
 * STEPS is a run of numbers. For each unfinished job there are two, its distance from the one before (the
 * first, from OFFSET) and its attempts; then comes the distance to the frontier, the first offset that was
 * never read. All else below the frontier is finished. A number is in base-64 digits of five bits, lowest
 * first, and a digit's sixth bit says that another follows. */
#pragma once

#include "base/buf.h"

enum {
    LEDGER_MAX_METADATA_BYTES = 4096
};

/* An unfinished job. */
struct entry {
    int64_t offset;
    unsigned attempts;
    void *holder; /* the owner's; an entry that has one is only ever removed by the owner, or with notice */
    struct entry *prev, *next;
};

struct ledger {
    struct entry *entries; /* by offset */
    struct entry *unread;  /* the first that reading has not come to */
    size_t count;
    int64_t frontier; /* negative if nothing is known */
};

/* `offset` is negative if nothing was committed. Metadata that is not toolq's, or was made for another
 * offset, as after an operator's reset, leaves everything from `offset` on unread. */
struct ledger ledger_decode(int64_t offset, struct slice metadata);

/* Appends the metadata, and returns the offset to commit. */
int64_t ledger_encode(const struct ledger *ledger, struct buf *metadata);

/* The offset to commit, and to start reading from. */
int64_t ledger_lowest(const struct ledger *ledger);

/* Whether the message at `offset` can be read with the metadata still sure to fit. */
bool ledger_has_room(const struct ledger *ledger, int64_t offset);

/* Notes that reading has come to `offset`. Returns its entry, or NULL if that job is finished. Unheld entries
 * that reading has jumped over are dropped, for Kafka no longer has their messages. */
struct entry *ledger_read(struct ledger *ledger, int64_t offset);

/* Frees the entry. */
void ledger_finish(struct ledger *ledger, struct entry *entry);

/* Adds what `committed` knows, and frees it; reading then starts again. `overtaken` is told of each holder
 * whose job someone else has finished or begun again, and which has thereby lost its entry. */
void ledger_merge(struct ledger *ledger, struct ledger *committed, void (*overtaken)(void *holder));

/* Leaves a ledger that knows nothing. */
void ledger_free(struct ledger *ledger);
