#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const kind_names[] = {
    [ERROR_NONE] = "none",
    [ERROR_BAD_ENVELOPE] = "bad_envelope",
    [ERROR_NO_RULE] = "no_rule",
    [ERROR_FORBIDDEN] = "forbidden",
    [ERROR_TOO_LARGE] = "too_large",
    [ERROR_EXPIRED] = "expired",
    [ERROR_CANCELLED] = "cancelled",
    [ERROR_SESSION_CONFLICT] = "session_conflict",
    [ERROR_SESSION_LOST] = "session_lost",
    [ERROR_EXIT] = "exit",
    [ERROR_TOOL_ERROR] = "tool_error",
    [ERROR_TIMEOUT] = "timeout",
    [ERROR_CPU_LIMIT] = "cpu_limit",
    [ERROR_OOM] = "oom",
    [ERROR_KILLED] = "killed",
    [ERROR_NO_RESULT] = "no_result",
    [ERROR_IMAGE] = "image",
    [ERROR_SANDBOX] = "sandbox",
    [ERROR_NO_CAPACITY] = "no_capacity",
    [ERROR_WORKER_LOST] = "worker_lost",
    [ERROR_WEBHOOK] = "webhook",
};

/* Formats into a copy, so that the arguments may point into `err`. */
__attribute__((format(printf, 4, 0))) static void
compose(struct error *err, enum error_kind kind, const char *cause, const char *format, va_list arguments)
{
    struct error composed = {.kind = kind};

    vsnprintf(composed.message, sizeof(composed.message), format, arguments);
    if (cause) {
        size_t used = strlen(composed.message);

        snprintf(composed.message + used, sizeof(composed.message) - used, ": %.*s",
                 (int)(sizeof(composed.message) - used), cause);
    }
    *err = composed;
}

bool error_set(struct error *err, enum error_kind kind, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(err, kind, NULL, format, arguments);
    va_end(arguments);
    return false;
}

bool error_from_errno(struct error *err, const char *format, ...)
{
    int number = errno;
    va_list arguments;

    va_start(arguments, format);
    compose(err, ERROR_SYSTEM, strerror(number), format, arguments);
    va_end(arguments);
    errno = number;
    return false;
}

bool error_wrap(struct error *err, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(err, err->kind, err->message, format, arguments);
    va_end(arguments);
    return false;
}

const char *error_kind_name(enum error_kind kind)
{
    return kind_names[kind < ARRAY_SIZE(kind_names) ? kind : ERROR_SANDBOX];
}

bool error_kind_is_retryable(enum error_kind kind)
{
    return kind >= ERROR_IMAGE;
}
