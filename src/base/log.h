/* The log: one line for each event, on standard error. Never give it a payload or a secret. */
#pragma once

#include "base/memory.h"
#include "base/slice.h"

#include <stdbool.h>
#include <stdint.h>

enum log_level {
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_INFO,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_ERROR,
    LOG_LEVEL_NONE, /* as a threshold: say nothing */
};

/* Drops what is below `level`, for the whole process. It starts at LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);

/* Control characters are escaped, so callers' text cannot forge a line. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

/* The same, for a line about one job. `trace_id` may be empty. */
void log_job(enum log_level level, struct slice job_id, struct slice trace_id, const char *format, ...)
    PRINTF_LIKE(4);

/* For a fault that can touch thousands of jobs a second. It starts zeroed. */
struct log_limit {
    int64_t quiet_until_us;
};

/* Whether to write the line: true at most once in ten seconds. */
bool log_limit_allows(struct log_limit *limit);

#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
