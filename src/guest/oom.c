#include "guest/oom.h"

#include "guest/cgroup.h"
#include "guest/fs.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

void oom_open(struct oom *oom, bool in_container)
{
    *oom = (struct oom){.score_fd = -1, .events_fd = -1};
    if (!in_container)
        return;
    oom->score_fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    if (oom->score_fd >= 0 && read(oom->score_fd, oom->usual_score, sizeof(oom->usual_score) - 1) <= 0)
        fs_close(&oom->score_fd);
    oom->events_fd = cgroup_open_v1("memory/memory.oom_control");
    if (oom->events_fd < 0)
        oom->events_fd = cgroup_open_v2("memory.events");
}

static void set_score(const struct oom *oom, const char *score)
{
    if (oom->score_fd >= 0)
        fs_write_all(oom->score_fd, slice_of(score));
}

void oom_expose(const struct oom *oom)
{
    set_score(oom, "1000");
}

void oom_shelter(const struct oom *oom)
{
    set_score(oom, oom->usual_score);
}

pid_t oom_fork(const struct oom *oom)
{
    oom_expose(oom);

    pid_t pid = fork();
    int fork_error = errno;

    if (pid != 0)
        oom_shelter(oom);
    errno = fork_error;
    return pid;
}

uint64_t oom_kills(const struct oom *oom)
{
    return cgroup_read(oom->events_fd, "\noom_kill ");
}
