#include "base/file.h"

#include <errno.h>
#include <stdio.h>

bool file_read(struct buf *out, const char *path, size_t max_bytes)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return false;

    size_t size = 0;

    while (size <= max_bytes && !feof(file) && !ferror(file)) {
        size_t count = MIN(BUFSIZ, max_bytes + 1 - size);

        count = fread(buf_reserve(out, count), 1, count, file);
        buf_commit(out, count);
        size += count;
    }

    bool ok = !ferror(file) && size <= max_bytes;
    int cause = size > max_bytes ? EFBIG : errno;

    fclose(file);
    errno = cause;
    return ok;
}
