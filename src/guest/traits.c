#include "guest/traits.h"

#include "guest/fs.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    IOPRIO_WHO_PROCESS = 1
};

/* Only root can write this for a process that is not dumpable, so other users are spared the reading. */
static void read_core_filter(pid_t pid, struct traits *traits)
{
    char path[sizeof("/proc/4294967295/coredump_filter")] = "/proc/self/coredump_filter";

    if (geteuid() != 0)
        return;
    if (pid != 0)
        snprintf(path, sizeof(path), "/proc/%u/coredump_filter", (unsigned)pid);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd >= 0 && read(fd, traits->core_filter, sizeof(traits->core_filter)) < 0)
        traits->core_filter[0] = '\0';
}

/* What the kernel will not tell stays zero, and so compares equal. */
void traits_read(pid_t pid, struct traits *traits)
{
    *traits = (struct traits){.io_priority = syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, pid)};
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        prlimit(pid, resource, NULL, &traits->limits[resource]);
    sched_getaffinity(pid, sizeof(traits->affinity), &traits->affinity);
    if (syscall(SYS_sched_getattr, pid, traits->scheduling, sizeof(traits->scheduling), 0) < 0)
        traits->scheduling[0] = (uint64_t)getpriority(PRIO_PROCESS, (id_t)pid); /* all that gVisor has */
    read_core_filter(pid, traits);
}

static const char *difference(const struct traits *a, const struct traits *b)
{
    if (memcmp(a->limits, b->limits, sizeof(a->limits)) != 0)
        return "resource limits";
    if (!CPU_EQUAL(&a->affinity, &b->affinity))
        return "CPU affinity";
    if (memcmp(a->scheduling, b->scheduling, sizeof(a->scheduling)) != 0)
        return "scheduling";
    if (memcmp(a->core_filter, b->core_filter, sizeof(a->core_filter)) != 0)
        return "core dump filter";
    return a->io_priority != b->io_priority ? "I/O priority" : NULL;
}

bool traits_verify(pid_t pid, const struct traits *expected, struct error *err)
{
    struct traits actual;

    traits_read(pid, &actual);

    const char *changed = difference(expected, &actual);

    return !changed || error_set(err, ERROR_SANDBOX, "a call changed the guest's %s", changed);
}
