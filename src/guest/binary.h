/* The guest program, as the worker carries it: a static executable that needs nothing from an image.
 *
 *     toolq-guest --work DIR [--workdir DIR] [--slots N] [--temporary] [--socket PATH]
 *                 [--clean [--wipe DIR]... [--keep DIR]... [--time-wait]]
 *
 * It speaks frames on its standard input and output, and exits when the input closes. If it cannot start,
 * it says why on standard error.
 *
 * --work DIR    Each call gets an empty directory under DIR.
 * --workdir DIR Calls run in DIR instead, and what they leave there stays. A relative DIR is under the work
 *               directory. It is made if it is missing.
 * --slots N     Calls at once; 1 by default.
 * --temporary   DIR is shared with strangers: work in a new private directory there, and remove it on exit.
 * --socket PATH Speak on this Unix socket instead, if it can be connected to.
 * --clean       After each call, leave nothing of it. Needs one slot, and to be PID 1.
 * --wipe DIR    A writable mount to empty after each call, besides the work directory, /dev/shm and
 *               /dev/mqueue.
 * --keep DIR    A mount whose content is meant to last. A call that changes any other retires the sandbox.
 * --time-wait   The kernel keeps closed connections here, and a call that leaves one retires the sandbox. */
#pragma once

#include "base/slice.h"

/* `toolq-guest --chores [CHORE WORD]...` serves no calls. It does each chore, in silence unless one fails. */
#define CHORES "--chores"
#define CHORE_USER "user"           /* names the receiver of what follows, as `docker run --user` does */
#define CHORE_GIVE "give"           /* a tree, but for the mounts in it */
#define CHORE_GIVE_ONCE "give-once" /* the same, unless its top is the receiver's already */
#define CHORE_UNLINK "unlink"

struct slice guest_binary(void);

/* See usher/usher.h. */
struct slice usher_binary(void);
