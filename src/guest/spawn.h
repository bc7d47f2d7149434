/* Starts a call's main process, in a session of its own and with no signal blocked. */
#pragma once

#include "base/error.h"
#include "guest/oom.h"

#include <sys/types.h>

#define SPAWN_TOO_LARGE                                                                                      \
    "the command and its `env` are too long for the kernel; pass large text in `stdin` or `files`"

struct command {
    char **argv;
    char **envp;     /* its PATH is the one searched */
    int directory;   /* the call's own */
    const char *cwd; /* from there; NULL to stay */
    int stdio[3];
    int extra_fd; /* becomes descriptor 3; 0 for none */

    bool must_run;         /* a program that is missing or cannot be run is a failure */
    bool is_shell;         /* so it is a failure if the program is missing */
    bool yields_cpu;       /* runs only when the guest does not want to, so that deadlines are kept */
    const struct oom *oom; /* NULL if this process is exposed already */
};

/* Without `must_run`, a program that is missing or cannot be run is no failure: as under a shell, the process
 * says so on its standard error and exits with 127 or 126. After a failure there may be a child to reap. */
bool spawn(const struct command *command, pid_t *pid, struct error *err);

/* Like fork(), for a main process that runs the guest's own code. Only `yields_cpu` and `oom` are used. */
bool spawn_copy(const struct command *command, pid_t *pid, struct error *err);

/* Fails with the reason, from errno, that a process could not be made. */
bool spawn_explain_errno(struct error *err);
