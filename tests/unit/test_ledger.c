#include "queues/kafka/ledger.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

#define AUTO_LEDGER CLEANUP(ledger_free)

static struct ledger after_commit(const struct ledger *ledger)
{
    AUTO_BUF struct buf metadata = {0};
    int64_t offset = ledger_encode(ledger, &metadata);

    ck_assert_uint_le(metadata.size, LEDGER_MAX_METADATA_BYTES);
    return ledger_decode(offset, buf_slice(&metadata));
}

static void count_overtaken(void *holder)
{
    ++*(int *)holder;
}

/* Commits made by any release must stay readable, so this text must never change its meaning. */
TEST(version_1_is_read_and_written)
{
    AUTO_LEDGER struct ledger ledger = ledger_decode(7, SLICE("toolq1 7 ACofAD"));
    AUTO_BUF struct buf metadata = {0};

    ck_assert_int_eq(ledger_encode(&ledger, &metadata), 7);
    assert_slice(buf_slice(&metadata), "toolq1 7 ACofAD");
    ck_assert_uint_eq(ledger_read(&ledger, 7)->attempts, 2);
    ck_assert_ptr_null(ledger_read(&ledger, 8));
    ck_assert_uint_eq(ledger_read(&ledger, 1007)->attempts, 0);
    ck_assert_ptr_null(ledger_read(&ledger, 1009));
    ck_assert_ptr_nonnull(ledger_read(&ledger, 1010));
}

TEST(other_metadata_skips_nothing)
{
    const char *const texts[] = {"",
                                 "by hand",
                                 "toolq1 6 ABF",
                                 "toolq1 7 AB",
                                 "toolq1 7 AB!",
                                 "toolq1 7 AAAAF",
                                 "toolq1 7 AA////////////////A"};

    for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
        AUTO_LEDGER struct ledger ledger = ledger_decode(7, slice_of(texts[i]));

        ck_assert_uint_eq(ledger.count, 0);
        ck_assert_int_eq(ledger.frontier, 7);
    }
}

TEST(a_job_whose_message_is_gone_stops_holding_the_offset_back)
{
    AUTO_LEDGER struct ledger ledger = ledger_decode(7, SLICE("toolq1 7 ABF"));

    ledger_finish(&ledger, ledger_read(&ledger, 20));
    ck_assert_int_eq(ledger_lowest(&ledger), 21);
}

TEST(merging_keeps_what_either_side_knows)
{
    AUTO_LEDGER struct ledger ours = ledger_decode(0, SLICE(""));
    int overtaken[4] = {0};
    struct entry *entries[4];

    for (int i = 0; i < 4; i++) {
        entries[i] = ledger_read(&ours, i);
        entries[i]->holder = &overtaken[i];
        entries[i]->attempts = 1;
    }

    struct ledger theirs = after_commit(&ours);

    ledger_finish(&ours, entries[0]);
    ledger_finish(&theirs, theirs.entries->next);
    ledger_read(&theirs, 2)->attempts = 2;
    ledger_read(&theirs, 3);
    ledger_read(&theirs, 4);
    ledger_merge(&ours, &theirs, count_overtaken);

    ck_assert_mem_eq(overtaken, ((int[]){0, 1, 1, 0}), sizeof(overtaken));
    ck_assert_int_eq(ledger_lowest(&ours), 2);
    ck_assert_uint_eq(ledger_read(&ours, 2)->attempts, 2);
    ck_assert_ptr_eq(ledger_read(&ours, 3)->holder, &overtaken[3]);
    ck_assert_ptr_null(ledger_read(&ours, 4)->holder);
    ck_assert_uint_eq(ours.count, 3);
}

/* Reads with gaps, finishes at random, and crashes now and then; a plain table is the judge. */
TEST(a_crash_repeats_the_unfinished_jobs_and_no_others)
{
    enum {
        JOBS = 30000
    };
    static int64_t offsets[JOBS];
    static bool finished[JOBS];
    unsigned seed = 4;
    AUTO_LEDGER struct ledger ledger = ledger_decode(-1, SLICE(""));
    bool was_full = false;

    for (size_t i = 1; i < JOBS; i++)
        offsets[i] =
            offsets[i - 1] + 1 + (rand_r(&seed) % 4 ? 0 : rand_r(&seed) % 100000); // NOLINT(cert-msc*)
    for (size_t next = 0; next < JOBS;) {
        bool fits = ledger_has_room(&ledger, offsets[next]);
        int roll = rand_r(&seed) % 3000; // NOLINT(cert-msc*)

        was_full |= !fits;
        if (roll == 0) {
            struct ledger restored = after_commit(&ledger);

            ledger_free(&ledger);
            ledger = restored;
            for (next = 0; offsets[next] < ledger_lowest(&ledger); next++)
                ck_assert(finished[next]);
        } else if (fits && roll % 3 > 0) {
            struct entry *entry = ledger_read(&ledger, offsets[next]);

            ck_assert(!entry == finished[next]);
            for (; !entry && next + 1 < JOBS && finished[next + 1]; next++)
                entry = ledger_read(&ledger, offsets[next + 1]);
            ck_assert(!entry == finished[next]);
            if (entry)
                entry->holder = &finished[next];
            next++;
        } else {
            struct entry *entry = ledger.entries;

            for (int steps = roll % 1500; entry && entry->next && steps > 0; steps--)
                entry = entry->next;
            if (entry && entry->holder) {
                *(bool *)entry->holder = true;
                ledger_finish(&ledger, entry);
            }
        }
    }
    ck_assert(was_full);
}
