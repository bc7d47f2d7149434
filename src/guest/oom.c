#include "guest/oom.h"

#include "guest/fs.h"

#include <fcntl.h>
#include <unistd.h>

static int open_v2_events(void)
{
    AUTO_BUF struct buf groups = {0};

    buf_append_byte(&groups, '\n');
    if (!fs_read_file("/proc/self/cgroup", &groups))
        return -1;

    const char *line = strstr(buf_text(&groups), "\n0::");

    if (!line)
        return -1;

    const char *group = line + strlen("\n0::");
    AUTO_FREE char *path = mem_format("/sys/fs/cgroup%.*s/memory.events", (int)strcspn(group, "\n"), group);

    return open(path, O_RDONLY | O_CLOEXEC);
}

void oom_open(struct oom *oom, bool in_container)
{
    *oom = (struct oom){.score_fd = -1, .events_fd = -1};
    if (!in_container)
        return;
    oom->score_fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    if (oom->score_fd >= 0 && read(oom->score_fd, oom->usual_score, sizeof(oom->usual_score) - 1) <= 0)
        fs_close(&oom->score_fd);
    oom->events_fd = open("/sys/fs/cgroup/memory/memory.oom_control", O_RDONLY | O_CLOEXEC);
    if (oom->events_fd < 0)
        oom->events_fd = open_v2_events();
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

uint64_t oom_kills(const struct oom *oom)
{
    static const char key[] = "\noom_kill ";
    char text[256];
    ssize_t size = oom->events_fd < 0 ? 0 : pread(oom->events_fd, text, sizeof(text) - 1, 0);

    text[MAX(size, 0)] = '\0';

    const char *line = strstr(text, key);

    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}
