#include "queues/redis/names.h"

#include <stdlib.h>

struct entry_id entry_id_parse(struct slice text)
{
    char *dash = NULL;
    uint64_t ms = strtoull(text.data, &dash, 10);

    return (struct entry_id){ms, *dash == '-' ? strtoull(dash + 1, NULL, 10) : 0};
}
