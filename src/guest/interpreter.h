/* Starts the image's Python on the files in python/, which the guest carries. The new process reads them from
 * its descriptor 3. python/boot.py has the rest. */
#pragma once

#include "base/slice.h"
#include "guest/spawn.h"

struct slice interpreter_bundle(void);

/* Like spawn(), but puts the interpreter before the words of `command`, of which there may be none. Fails
 * with ERROR_IMAGE if there is no Python on the PATH in `rule_envp`, which a call's `env` has no part in. */
bool interpreter_spawn(const struct command *command, char **rule_envp, pid_t *pid, struct error *err);
