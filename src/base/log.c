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

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};

    if (level < threshold)
        return;

    AUTO_BUF struct buf line = {0};
    char message[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    clock_format(&line, clock_wall_us());
    buf_printf(&line, " %s: ", names[level]);
    utf8_append_printable(&line, slice_of(message));
    buf_append_byte(&line, '\n');
    fwrite(line.data, 1, line.size, stderr);
}
