/* The counters of the container's own cgroup, under version 1 or 2. */
#pragma once

#include <stdint.h>

/* Each takes a path below /sys/fs/cgroup or the cgroup's directory, and returns -1 if it is not there. */
int cgroup_open_v1(const char *path);
int cgroup_open_v2(const char *name);

/* The number after `key`, which may be empty; 0 if there is none, or `fd` is -1. */
uint64_t cgroup_read(int fd, const char *key);
