/* Messages that carry descriptors, between the guest's processes and the fork server's. Nothing here blocks,
 * and failure is reported in errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    MESSAGE_MAX_FDS = 5
};

bool message_pair(int ends[2]);

/* Sends one byte, and copies of the descriptors. */
bool message_send(int socket, char byte, const int *fds, size_t count);

/* Takes a message that carries one descriptor, and returns that or -1. */
int message_take_fd(int socket);
