/* The guest program, as the worker carries it: a static executable that needs nothing from an image.
 *
 *     toolq-guest --work DIR [--workdir DIR] [--slots N] [--temporary] [--clean [--wipe DIR]... [--keep
 * DIR]...]
 *
 * It speaks frames on its standard input and output, and exits when the input closes. If it cannot start,
 * it says why on standard error.
 *
 * --work DIR    Each call gets an empty directory under DIR.
 * --workdir DIR Calls run in DIR instead, and what they leave there stays. With --temporary it is a new
 *               directory in the private one.
 * --slots N     Calls at once; 1 by default.
 * --temporary   DIR is shared with strangers: work in a new private directory there, and remove it on exit.
 * --clean       After each call, leave nothing of it. Needs one slot, and to be PID 1.
 * --wipe DIR    A writable mount to empty after each call, besides the work directory, /dev/shm and
 *               /dev/mqueue.
 * --keep DIR    A mount whose content is meant to last. A call that changes any other retires the sandbox. */
#pragma once

#include "base/slice.h"

struct slice guest_binary(void);
