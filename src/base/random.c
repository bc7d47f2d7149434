#include "base/random.h"

#include "base/memory.h"

#include <inttypes.h>
#include <uv.h>

char *random_name(const char *prefix, char separator)
{
    uint64_t number = uv_hrtime(); /* which stands if the system has no random bytes to give */

    uv_random(NULL, NULL, &number, sizeof(number), 0, NULL);
    return mem_format("%s%c%016" PRIx64, prefix, separator, number);
}
