/* The descendants of this process. It must be a subreaper or PID 1, so that none can get away, and have
 * SIGCHLD blocked. Nothing here forks, for the limit on processes may have been reached. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <sys/types.h>

enum {
    TREE_RETRY_MS = 10,      /* between rounds of killing */
    TREE_CAREFUL_MS = 1000,  /* before the fork server's processes are no longer spared */
    TREE_PATIENCE_MS = 10000 /* before giving up on what will not die */
};

#define TREE_SURVIVORS "a call left processes that could not be killed"

/* One call's processes. */
struct tree {
    pid_t root; /* a zygote, if they descend from that and it reaps them; else 0 */
    pid_t main; /* 0 once it has been reaped */
    int status; /* of the main process, from wait() */
    uint64_t cpu_us;
    uint64_t peak_memory_bytes; /* of the largest process */

    /* Children of this process that are not the call's */
    pid_t *server; /* zeroed when it is reaped; may be NULL */
    pid_t zygote;  /* only if the server has died. It is killed with the call, but not counted. */
};

void tree_note_end(struct tree *tree, pid_t pid, int status, uint64_t cpu_us, uint64_t peak_memory_bytes);

/* Collects the children that have ended. */
void tree_reap(struct tree *tree);

/* Does so too, and returns whether any are left. */
bool tree_has_living(struct tree *tree);

/* Whether there are descendants, and none has a thread that is running, or waiting for a CPU or the kernel.
 */
bool tree_is_asleep(const struct tree *tree);

/* The CPU time so far, of the living too. It misses children whose parent told the kernel to discard them. */
uint64_t tree_cpu_us(const struct tree *tree);

/* Asks every descendant to end, those that are stopped too. */
void tree_terminate(const struct tree *tree);

/* Kills and reaps every descendant. The tree must have no root. */
bool tree_kill(struct tree *tree, struct error *err);

/* Sends KILL to each child of `parent` that is not among `spared`, and to its descendants. Returns whether
 * there was one. Some may slip through, so repeat it until there is none. */
bool tree_kill_strays(pid_t parent, const pid_t *spared, size_t count);

/* Takes the pending signals off a signalfd, and returns whether TERM was one. */
bool signals_take(int fd);
