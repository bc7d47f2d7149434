#include "wire/builtin.h"

#include "base/memory.h"

#include <string.h>

static const char *const names[] = {
    [BUILTIN_PING] = "ping",
    [BUILTIN_SHELL] = "shell",
    [BUILTIN_PYTHON] = "python",
};

enum builtin builtin_named(const char *name)
{
    for (size_t i = BUILTIN_NONE + 1; name && i < ARRAY_SIZE(names); i++)
        if (strcmp(names[i], name) == 0)
            return (enum builtin)i;
    return BUILTIN_NONE;
}
