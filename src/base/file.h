#pragma once

#include "base/buf.h"

/* Appends a whole file, which blocks for as long as the disk does. Returns false with errno
 * set, to EFBIG if the file has more than `max_bytes`. */
bool file_read(struct buf *out, const char *path, size_t max_bytes);
