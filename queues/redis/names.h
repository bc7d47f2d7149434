/* The ids of stream entries. */
#pragma once

#include "base/slice.h"

#include <stdint.h>

struct entry_id {
    uint64_t ms;
    uint64_t sequence;
};

/* `text` is an id from a Redis reply, and so is terminated. */
struct entry_id entry_id_parse(struct slice text);

/* No earlier than the entry was added; or 0, for callers may choose their own ids, which need not be times.
 */
int64_t entry_id_wall_us(struct entry_id id);

static inline bool entry_id_is_before(struct entry_id a, struct entry_id b)
{
    return a.ms != b.ms ? a.ms < b.ms : a.sequence < b.sequence;
}
