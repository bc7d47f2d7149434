#include "guest/traits.h"

#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    IOPRIO_WHO_PROCESS = 1
};

/* What the kernel will not tell stays zero, and so compares equal. */
void traits_read(pid_t pid, struct traits *traits)
{
    *traits = (struct traits){.io_priority = syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, pid)};
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        prlimit(pid, resource, NULL, &traits->limits[resource]);
    sched_getaffinity(pid, sizeof(traits->affinity), &traits->affinity);
    if (syscall(SYS_sched_getattr, pid, traits->scheduling, sizeof(traits->scheduling), 0) < 0)
        traits->scheduling[0] = (uint64_t)getpriority(PRIO_PROCESS, (id_t)pid); /* all that gVisor has */
}

static const char *difference(const struct traits *a, const struct traits *b)
{
    if (memcmp(a->limits, b->limits, sizeof(a->limits)) != 0)
        return "resource limits";
    if (!CPU_EQUAL(&a->affinity, &b->affinity))
        return "CPU affinity";
    if (memcmp(a->scheduling, b->scheduling, sizeof(a->scheduling)) != 0)
        return "scheduling";
    return a->io_priority != b->io_priority ? "I/O priority" : NULL;
}

bool traits_verify(pid_t pid, const struct traits *expected, struct error *err)
{
    struct traits actual;

    traits_read(pid, &actual);

    const char *changed = difference(expected, &actual);

    return !changed || error_set(err, ERROR_SANDBOX, "a call changed the guest's %s", changed);
}
