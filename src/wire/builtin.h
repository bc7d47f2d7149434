/* The tools that toolq itself provides. */
#pragma once

#include <stdbool.h>

#define BUILTIN_TOOLKIT "builtin"

enum builtin {
    BUILTIN_NONE,
    BUILTIN_PING,
    BUILTIN_SHELL,
    BUILTIN_PYTHON,
    BUILTIN_READ_FILE,
    BUILTIN_WRITE_FILE,
    BUILTIN_EDIT_FILE,
    BUILTIN_GREP,
    BUILTIN_GLOB,
    BUILTIN_PROCESS_OUTPUT,
    BUILTIN_PROCESS_KILL,
    BUILTIN_SESSION_CLOSE,
};

enum builtin_purpose {
    BUILTIN_FOR_RUNNING,
    BUILTIN_FOR_FILES,
    BUILTIN_FOR_SESSION, /* it means nothing outside one */
};

struct builtin_traits {
    const char *name;
    enum builtin_purpose purpose;
    bool is_repeatable; /* doing it twice does no harm, even in a session */
};

/* NULL and other names give BUILTIN_NONE. */
enum builtin builtin_named(const char *name);

const struct builtin_traits *builtin_traits(enum builtin builtin);

/* Whether it goes to a session's container, whichever its own rule would choose. */
static inline bool builtin_follows_session(enum builtin builtin)
{
    return builtin_traits(builtin)->purpose != BUILTIN_FOR_RUNNING;
}
