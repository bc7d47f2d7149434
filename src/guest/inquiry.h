/* Calls that read or kill a background process. The router answers them itself, for they must work when the
 * process has left no room for another. Only a filter, which may take any time, runs in a child. */
#pragma once

#include "guest/background.h"
#include "guest/oom.h"

#include <sys/types.h>

struct inquiry;

struct inquiries {
    struct background *background;
    const struct oom *oom;
    struct inquiry *first;
};

/* Returns whether the frame, which is from the worker, was an inquiry's. */
bool inquiries_take(struct inquiries *inquiries, struct frame *frame);

/* Hears of each child of this process that has ended or stopped. */
void inquiries_reap(struct inquiries *inquiries, pid_t pid, int status);

/* Answers those that can be answered. Returns when to ask again if nothing happens, or NEVER. */
int64_t inquiries_tend(struct inquiries *inquiries);

/* Appends a pid_t for each child that it has. */
void inquiries_list_children(const struct inquiries *inquiries, struct buf *pids);

/* Leaves their children alone, so that a forked process may call it. */
void inquiries_free(struct inquiries *inquiries);
