#include "base/file.h"

#include <errno.h>
#include <stdio.h>

bool file_read(struct buf *out, const char *path, size_t max_bytes)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return false;

    size_t size = fread(buf_reserve(out, max_bytes + 1), 1, max_bytes + 1, file);
    bool ok = !ferror(file) && size <= max_bytes;
    int cause = size > max_bytes ? EFBIG : errno;

    buf_commit(out, size);
    fclose(file);
    errno = cause;
    return ok;
}
