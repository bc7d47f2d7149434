/* The settings of a process that another of the same user may change, and that its children inherit. Some
 * cannot be changed back, so a guest that finds them changed retires. */
#pragma once

#include "base/error.h"

#include <sched.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

struct traits {
    struct rlimit limits[RLIM_NLIMITS];
    cpu_set_t affinity;
    uint64_t scheduling[7]; /* the kernel's struct sched_attr: policy, nice value, clamps */
    long io_priority;
    char core_filter[16];
};

/* `pid` is 0 for this process. */
void traits_read(pid_t pid, struct traits *traits);

/* Fails if the process no longer has them. */
bool traits_verify(pid_t pid, const struct traits *expected, struct error *err);
