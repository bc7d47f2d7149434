#include "queues/unique_name.h"

#include <inttypes.h>
#include <sys/random.h>

char *unique_name(const char *prefix, char separator, struct error *err)
{
    uint64_t random;

    if (getentropy(&random, sizeof(random)) < 0) {
        error_from_errno(err, "cannot get random bytes");
        return NULL;
    }
    return mem_format("%s%c%016" PRIx64, prefix, separator, random);
}
