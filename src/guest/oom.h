/* The kernel's out-of-memory killer: steering it towards tool code, and noticing when it has struck. Outside
 * a container, or where the kernel does not offer these files, the functions do nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct oom {
    int score_fd;  /* the guest's oom_score_adj */
    int events_fd; /* the cgroup file that counts kills */
    char usual_score[16];
};

/* Call this while the process is still dumpable: afterwards it may not open its own score. */
void oom_open(struct oom *oom, bool in_container);

/* A child made between these two is among the first to be killed. It could not arrange that itself, being
 * as undumpable as its parent until it executes a program. */
void oom_expose(const struct oom *oom);
void oom_shelter(const struct oom *oom);

/* fork(), for a child that is exposed. */
pid_t oom_fork(const struct oom *oom);

/* How many processes have been killed in this container. */
uint64_t oom_kills(const struct oom *oom);
