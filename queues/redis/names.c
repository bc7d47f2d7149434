#include "queues/redis/names.h"

#include <inttypes.h>
#include <sys/random.h>

struct entry_id entry_id_parse(struct slice text)
{
    char *dash = NULL;
    uint64_t ms = strtoull(text.data, &dash, 10);

    return (struct entry_id){ms, *dash == '-' ? strtoull(dash + 1, NULL, 10) : 0};
}

char *unique_name(const char *prefix, struct error *err)
{
    uint64_t random;

    if (getentropy(&random, sizeof(random)) < 0) {
        error_from_errno(err, "cannot get random bytes");
        return NULL;
    }
    return mem_format("%s:%016" PRIx64, prefix, random);
}
