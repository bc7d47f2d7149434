/* Kernel objects that outlive their processes and have no path. */
#pragma once

#include "base/error.h"

/* Removes all System V shared memory, semaphores and message queues. Only for a private IPC namespace. */
bool ipc_remove_all(struct error *err);

/* A closed connection can linger in TIME_WAIT, which shows its addresses and keeps its port. The first
 * returns a descriptor for the second, which passes if that is -1. */
int ipc_open_socket_counts(void);
bool ipc_verify_no_time_wait(int socket_counts, struct error *err);

/* A session keyring that only this process and its descendants have. */
struct keyring {
    long id;               /* negative if keys are out of reach, as under Docker's default seccomp profile */
    char description[128]; /* its owner and permissions */
};

void keyring_join(struct keyring *keyring);
bool keyring_clear(const struct keyring *keyring, struct error *err);
