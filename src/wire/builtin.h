/* The names of the tools that toolq itself provides. */
#pragma once

#define BUILTIN_TOOLKIT "builtin"

enum builtin {
    BUILTIN_NONE,
    BUILTIN_PING,
    BUILTIN_SHELL,
    BUILTIN_PYTHON,
};

/* NULL and other names give BUILTIN_NONE. */
enum builtin builtin_named(const char *name);
