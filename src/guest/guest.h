/* What every process of the guest knows: its options, and what it found out on starting.
 *
 * With one slot and as PID 1, the guest is a single keeper (keeper.h), which nothing in the container can
 * kill. Otherwise it is a router (router.h), with a keeper process for each slot in use. */
#pragma once

#include "base/strlist.h"
#include "guest/oom.h"
#include "guest/traits.h"

struct guest {
    char *work;    /* absolute; with --temporary, the private directory */
    char *workdir; /* where every call runs; NULL if each has a directory of its own */
    const char *socket;
    unsigned slots;
    bool temporary;
    bool clean;
    bool minds_time_wait;
    struct strlist wipe;
    struct strlist keep;

    bool is_init; /* the guest is PID 1, so every process in sight is its own */
    struct oom oom;
    struct traits traits;
};
