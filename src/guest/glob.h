/* Finds files by pattern. Within a name, patterns are the shell's, so a leading dot must be spelled out. A
 * whole component `**` stands for any number of directories, or at the end for all that is below. Links are
 * neither followed nor matched. */
#pragma once

#include "base/error.h"

#include <sys/stat.h>

/* Called once for each regular file that matches, in no order. Failing ends the search. */
typedef bool glob_callback(void *context, const char *path, const struct stat *status, struct error *err);

bool glob_search(int root, const char *pattern, glob_callback *found, void *context, struct error *err);
