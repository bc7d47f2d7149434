/* Fills a new workspace with the image's files, which a pod's volume would otherwise hide. */
#pragma once

#include "base/error.h"

/* Copies directories, regular files and links, with their modes and times. `to` is made even if `from` is
 * missing. */
bool copy_tree(const char *from, const char *to, struct error *err);
