/* The one error convention. A function that can fail takes a `struct error *` last, and returns
 * false or NULL after filling it in. Callers add context on the way up with error_wrap(). A
 * callback gets a `const struct error *` that is NULL on success. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>

enum error_kind {
    ERROR_NONE,

    /* The request's fault */
    ERROR_BAD_ENVELOPE,
    ERROR_NO_RULE,
    ERROR_FORBIDDEN,
    ERROR_TOO_LARGE,
    ERROR_EXPIRED,
    ERROR_CANCELLED,
    ERROR_SESSION_CONFLICT,
    ERROR_SESSION_LOST,

    /* The tool's */
    ERROR_EXIT,
    ERROR_TOOL_ERROR,
    ERROR_TIMEOUT,
    ERROR_CPU_LIMIT,
    ERROR_OOM,
    ERROR_KILLED,
    ERROR_NO_RESULT,

    /* The infrastructure's */
    ERROR_IMAGE,
    ERROR_SANDBOX,
    ERROR_NO_CAPACITY,
    ERROR_WORKER_LOST,
    ERROR_WEBHOOK,

    /* These never reach a ToolResult. */
    ERROR_INVALID,     /* wrong usage, configuration or syntax */
    ERROR_UNAVAILABLE, /* a server cannot be reached now: wait and try again */
    ERROR_SYSTEM,      /* a system call, library or server refused */
};

struct error {
    enum error_kind kind;
    char message[2048]; /* names the cause and the way out; no full stop */
};

/* These return false, so that failing is one statement: return error_set(err, ...). */
bool error_set(struct error *err, enum error_kind kind, const char *format, ...) PRINTF_LIKE(3);

/* ERROR_SYSTEM, with errno's text after the message. Keeps errno. */
bool error_from_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Puts "context: " before the message. */
bool error_wrap(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* The word for `metadata.error_kind`. */
const char *error_kind_name(enum error_kind kind);

/* Whether sending the same request again may succeed. */
bool error_kind_is_retryable(enum error_kind kind);
