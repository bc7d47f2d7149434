/* A pattern for one name in a directory: the shell's, with {a,b} too. */
#pragma once

#include "base/error.h"
#include "base/strlist.h"

/* Adds to an empty list the patterns without braces that `pattern` stands for. */
bool wildcard_expand(struct strlist *choices, const char *pattern, struct error *err);

/* `flags` are those of fnmatch(). */
bool wildcard_matches(const struct strlist *choices, const char *name, int flags);
