#include "runtime/docker/profile.h"

#include "base/file.h"

#include <errno.h>
#include <limits.h>
#include <uv.h>

enum {
    MAX_FILE_BYTES = 4 << 20
};

const char *profile_variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

char *profile_path(const char *name)
{
    const char *directory = profile_variable("DOCKER_CONFIG");
    char home[PATH_MAX];
    size_t size = sizeof(home);

    if (directory)
        return mem_format("%s/%s", directory, name);
    return mem_format("%s/.docker/%s", uv_os_homedir(home, &size) == 0 ? home : "", name);
}

bool profile_read(const char *name, struct buf *text, struct slice *object, struct error *err)
{
    AUTO_FREE char *path = profile_path(name);

    *object = (struct slice){0};
    if (!file_read(text, path, MAX_FILE_BYTES))
        return errno == ENOENT || errno == ENOTDIR || error_from_errno(err, "cannot read %s", path);
    if (strspn(buf_text(text), " \t\r\n") == text->size)
        return true;
    return (json_parse(buf_slice(text), object, err) &&
            json_expect(*object, JSON_OBJECT, slice_of(name), err)) ||
           error_wrap(err, "%s is damaged", path);
}
