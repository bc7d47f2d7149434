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
    uint64_t earlier_cpu_us;    /* what tree_cpu_us() leaves out */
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

/* Has that count from now on, for processes that are older than the call. */
void tree_restart_cpu_count(struct tree *tree);

/* Of the main process if that lives, or of any that has ended. */
uint64_t tree_peak_memory_bytes(const struct tree *tree);

/* Asks every descendant to end, those that are stopped too. */
void tree_terminate(const struct tree *tree);

/* Kills and reaps every descendant. The tree must have no root. */
bool tree_kill(struct tree *tree, struct error *err);

/* Kills the other descendants, and leaves them to be reaped. Returns false if that takes too long. */
bool tree_kill_all_but_main(const struct tree *tree);

/* Sends KILL to each child of `parent` that is not among `spared`, and to its descendants. Returns whether
 * there was one. Some may slip through, so repeat it until there is none. */
bool tree_kill_strays(pid_t parent, const pid_t *spared, size_t count);

/* Returns a signalfd for SIGCHLD, or -1. A forked process needs its own: on gVisor an inherited one wakes its
 * reader only for the signals of the process that made it. */
int signals_watch_children(void);

/* Takes the pending signals off a signalfd, and returns whether TERM was one. */
bool signals_take(int fd);
