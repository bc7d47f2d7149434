#include "guest/cgroup.h"

#include "guest/fs.h"

#include <fcntl.h>
#include <unistd.h>

int cgroup_open_v1(const char *path)
{
    AUTO_FREE char *whole = mem_format("/sys/fs/cgroup/%s", path);

    return open(whole, O_RDONLY | O_CLOEXEC);
}

int cgroup_open_v2(const char *name)
{
    AUTO_BUF struct buf groups = {0};

    buf_append_byte(&groups, '\n');
    if (!fs_read_file("/proc/self/cgroup", &groups))
        return -1;

    const char *line = strstr(buf_text(&groups), "\n0::");

    if (!line)
        return -1;

    const char *group = line + strlen("\n0::");
    AUTO_FREE char *path = mem_format("/sys/fs/cgroup%.*s/%s", (int)strcspn(group, "\n"), group, name);

    return open(path, O_RDONLY | O_CLOEXEC);
}

uint64_t cgroup_read(int fd, const char *key)
{
    char text[256];
    ssize_t size = fd < 0 ? 0 : pread(fd, text, sizeof(text) - 1, 0);

    text[MAX(size, 0)] = '\0';

    const char *line = strstr(text, key);

    return line ? strtoull(line + strlen(key), NULL, 10) : 0;
}
