#include "base/log.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    QUIET_SECONDS = 10,
    LONGEST_ID_BYTES = 1024,
};

struct line {
    enum log_level level;
    struct slice job_id;
    struct slice trace_id;
    const char *message;
    const struct log_field *fields; /* may be NULL */
};

static const char *const level_names[] = {"debug", "info", "warning", "error"};

static enum log_level threshold = LOG_LEVEL_INFO;
static enum log_format style = LOG_FORMAT_TEXT;

void log_set_format(enum log_format format)
{
    style = format;
}

enum log_format log_get_format(void)
{
    return style;
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

bool log_is_wanted(enum log_level level)
{
    return level >= threshold;
}

bool log_limit_allows(struct log_limit *limit)
{
    int64_t now_us = clock_now_us();

    if (now_us < limit->quiet_until_us)
        return false;
    limit->quiet_until_us = now_us + QUIET_SECONDS * US_PER_SECOND;
    return true;
}

static void put_value(struct buf *out, const struct log_field *field)
{
    if (field->text)
        json_quote(out, slice_of(field->text));
    else
        buf_printf(out, "%.15g", field->number);
}

static void format_text(struct buf *out, const struct line *line)
{
    AUTO_BUF struct buf text = {0};

    if (line->job_id.size > 0)
        buf_printf(&text, "job %.*s: ", SLICE_BRIEF(line->job_id));
    buf_append_text(&text, line->message);
    for (const struct log_field *field = line->fields; field && field->name; field++) {
        buf_printf(&text, " %s=", field->name);
        put_value(&text, field);
    }
    if (line->trace_id.size > 0)
        buf_printf(&text, " (trace %.*s)", SLICE_ARG(line->trace_id));

    clock_format(out, clock_wall_us());
    buf_printf(out, " %s: ", level_names[line->level]);
    utf8_append_printable(out, buf_slice(&text));
}

static void put_id(struct buf *out, const char *name, struct slice id)
{
    if (id.size == 0)
        return;
    json_key(out, name);
    json_quote(out, slice_head(id, LONGEST_ID_BYTES));
}

static void format_json(struct buf *out, const struct line *line)
{
    buf_append_text(out, "{\"time\":\"");
    clock_format(out, clock_wall_us());
    buf_append_byte(out, '"');
    json_put_text(out, "level", level_names[line->level]);
    json_put_text(out, "message", line->message);
    put_id(out, "job_id", line->job_id);
    put_id(out, "trace_id", line->trace_id);
    for (const struct log_field *field = line->fields; field && field->name; field++) {
        json_key(out, field->name);
        put_value(out, field);
    }
    buf_append_byte(out, '}');
}

/* In one write, so that the lines of librdkafka's threads do not mix with the loop's. */
static void emit(const struct line *line)
{
    AUTO_BUF struct buf out = {0};

    (style == LOG_FORMAT_JSON ? format_json : format_text)(&out, line);
    buf_append_byte(&out, '\n');
    fwrite(out.data, 1, out.size, stderr);
}

__attribute__((format(printf, 4, 0))) static void write_line(enum log_level level, struct slice job_id,
                                                             struct slice trace_id, const char *format,
                                                             va_list arguments)
{
    char message[4096];

    if (!log_is_wanted(level))
        return;
    vsnprintf(message, sizeof(message), format, arguments);
    emit(&(struct line){level, job_id, trace_id, message, NULL});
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

void log_job_fields(enum log_level level, struct slice job_id, struct slice trace_id, const char *message,
                    const struct log_field *fields)
{
    if (log_is_wanted(level))
        emit(&(struct line){level, job_id, trace_id, message, fields});
}
