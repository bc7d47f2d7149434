/* The descendants of this process. It must be a subreaper or PID 1, so that none can get away, and have
 * SIGCHLD blocked. Nothing here forks, for the limit on processes may have been reached. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

enum {
    TREE_RETRY_MS = 10,      /* between rounds of killing */
    TREE_PATIENCE_MS = 10000 /* before giving up on what will not die */
};

#define TREE_SURVIVORS "a call left processes that could not be killed"

/* One call's processes. */
struct tree {
    pid_t main; /* 0 once it has been reaped */
    int status; /* of the main process, from wait() */
    uint64_t cpu_us;
    uint64_t peak_memory_bytes; /* of the largest process */
};

/* Collects the processes that have ended, and returns whether any are left. */
bool tree_reap(struct tree *tree);

/* Whether there are descendants, and none has a thread that is running, or waiting for a CPU or the kernel.
 */
bool tree_is_asleep(void);

/* The CPU time so far, of the living too. It misses children whose parent told the kernel to discard them. */
uint64_t tree_cpu_us(const struct tree *tree);

/* Asks every descendant to end, those that are stopped too. */
void tree_terminate(void);

/* Kills and reaps every descendant. */
bool tree_kill(struct tree *tree, struct error *err);

/* Sends KILL to each child that is not among `spared`, and to its descendants. Returns whether there was one.
 * Some may slip through, so repeat it until there is none. */
bool tree_kill_strays(const pid_t *spared, size_t count);

/* Takes the pending signals off a signalfd, and returns whether TERM was one. */
bool signals_take(int fd);
