/* The counts of a batch's results. A zeroed struct is an empty tally. */
#pragma once

#include "base/slice.h"

enum {
    TALLY_KINDS = 32,
    TALLY_KIND_BYTES = 32,
};

struct tally {
    size_t total; /* lines that are not blank; 0 if unknown */
    size_t done;
    size_t kept; /* of those done, by earlier runs */
    size_t failed;

    /* By name, for workers may know kinds that this program does not. */
    struct kind_count {
        char name[TALLY_KIND_BYTES];
        size_t count;
    } kinds[TALLY_KINDS];
};

/* `kind` is a JSON string, or absent for a success. */
void tally_add(struct tally *tally, struct slice kind);

/* Writes the summary to standard error. */
void tally_print(const struct tally *tally, double seconds, bool complete, bool json);
