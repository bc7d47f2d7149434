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

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON, /* one object to a line */
};

/* For the whole process. It starts as LOG_FORMAT_TEXT. */
void log_set_format(enum log_format format);
enum log_format log_get_format(void);

/* Drops what is below `level`, for the whole process. It starts at LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);
bool log_is_wanted(enum log_level level);

/* Control characters are escaped, so callers' text cannot forge a line. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

/* The same, for a line about one job. `trace_id` may be empty. */
void log_job(enum log_level level, struct slice job_id, struct slice trace_id, const char *format, ...)
    PRINTF_LIKE(4);

struct log_field {
    const char *name;
    const char *text; /* NULL for a number */
    double number;
};

/* The same, with values that a program can pick out. `fields` end with one that has no name. */
void log_job_fields(enum log_level level, struct slice job_id, struct slice trace_id, const char *message,
                    const struct log_field *fields);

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
