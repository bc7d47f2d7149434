/* The rule that each recent kind of call matched, so that only its first call is tried against every
 * wildcard. */
#pragma once

#include "config/policy.h"

#include <uthash.h>

struct verdict {
    const struct rule *rule; /* NULL if none matches */
    enum tier tier;
    UT_hash_handle hh;
    char key[];
};

/* Zeroed, it is empty. */
struct verdicts {
    struct verdict *table;
    size_t bytes;
};

struct verdict *verdicts_find(const struct verdicts *verdicts, struct slice key);

/* Returns a blank verdict to fill in. It may forget all the others, for callers choose their names. */
struct verdict *verdicts_add(struct verdicts *verdicts, struct slice key);

void verdicts_clear(struct verdicts *verdicts);
