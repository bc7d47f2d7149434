#include "base/log.h"

#include "base/clock.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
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
