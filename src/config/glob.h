/* Python's fnmatch.fnmatchcase(), which ai-parrot's policies are written for. Unlike fnmatch(3) it has no
 * escapes and no named classes, negates only with `!`, and matches code points whatever the locale. */
#pragma once

#include <stdbool.h>

bool glob_has_wildcard(const char *pattern);

/* Takes at worst the product of the two lengths, and allocates nothing. */
bool glob_match(const char *pattern, const char *name);
