#include "base/log.h"

#include "base/clock.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    QUIET_SECONDS = 10
};

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

bool log_limit_allows(struct log_limit *limit)
{
    int64_t now_us = clock_now_us();

    if (now_us < limit->quiet_until_us)
        return false;
    limit->quiet_until_us = now_us + QUIET_SECONDS * US_PER_SECOND;
    return true;
}

__attribute__((format(printf, 4, 0))) static void write_line(enum log_level level, struct slice job_id,
                                                             struct slice trace_id, const char *format,
                                                             va_list arguments)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};

    if (level < threshold)
        return;

    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf line = {0};
    char message[4096];

    vsnprintf(message, sizeof(message), format, arguments);
    if (job_id.size > 0)
        buf_printf(&text, "job %.*s: ", SLICE_BRIEF(job_id));
    buf_append_text(&text, message);
    if (trace_id.size > 0)
        buf_printf(&text, " (trace %.*s)", SLICE_ARG(trace_id));

    clock_format(&line, clock_wall_us());
    buf_printf(&line, " %s: ", names[level]);
    utf8_append_printable(&line, buf_slice(&text));
    buf_append_byte(&line, '\n');
    fwrite(line.data, 1, line.size, stderr);
}

void log_write(enum log_level level, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(level, SLICE(""), SLICE(""), format, arguments);
    va_end(arguments);
}

void log_job(enum log_level level, struct slice job_id, struct slice trace_id, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    write_line(level, job_id, trace_id, format, arguments);
    va_end(arguments);
}
