#include "wire/builtin.h"

#include "base/memory.h"

#include <string.h>

static const struct builtin_traits traits[] = {
    [BUILTIN_NONE] = {0},
    [BUILTIN_PING] = {"ping", .is_repeatable = true},
    [BUILTIN_SHELL] = {.name = "shell"},
    [BUILTIN_PYTHON] = {.name = "python"},
    [BUILTIN_READ_FILE] = {"read_file", BUILTIN_FOR_FILES, .is_repeatable = true},
    [BUILTIN_WRITE_FILE] = {"write_file", BUILTIN_FOR_FILES, .is_repeatable = false},
    [BUILTIN_EDIT_FILE] = {"edit_file", BUILTIN_FOR_FILES, .is_repeatable = false},
    [BUILTIN_GREP] = {"grep", BUILTIN_FOR_FILES, .is_repeatable = true},
    [BUILTIN_GLOB] = {"glob", BUILTIN_FOR_FILES, .is_repeatable = true},
    [BUILTIN_PROCESS_OUTPUT] = {"process_output", BUILTIN_FOR_SESSION, .is_repeatable = true},
    [BUILTIN_PROCESS_KILL] = {"process_kill", BUILTIN_FOR_SESSION, .is_repeatable = true},
    [BUILTIN_SESSION_CLOSE] = {"session_close", BUILTIN_FOR_SESSION, .is_repeatable = true},
};

enum builtin builtin_named(const char *name)
{
    for (size_t i = BUILTIN_NONE + 1; name && i < ARRAY_SIZE(traits); i++)
        if (strcmp(traits[i].name, name) == 0)
            return (enum builtin)i;
    return BUILTIN_NONE;
}

const struct builtin_traits *builtin_traits(enum builtin builtin)
{
    return &traits[builtin];
}
