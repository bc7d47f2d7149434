#include "queues/redis/names.h"

#include "base/clock.h"

#include <stdlib.h>

struct entry_id entry_id_parse(struct slice text)
{
    char *dash = NULL;
    uint64_t ms = strtoull(text.data, &dash, 10);

    return (struct entry_id){ms, *dash == '-' ? strtoull(dash + 1, NULL, 10) : 0};
}

int64_t entry_id_wall_us(struct entry_id id)
{
    const uint64_t earliest_ms = UINT64_C(1000000000000);

    if (id.ms < earliest_ms || id.ms >= 10 * earliest_ms)
        return 0;
    return ((int64_t)id.ms + 1) * US_PER_MS;
}
