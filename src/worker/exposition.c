#include "worker/exposition.h"

#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>

void exposition_family(struct exposition *text, const char *name, const char *type, const char *help)
{
    buf_printf(text->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
    text->family = name;
    exposition_clear_labels(text);
}

void exposition_label(struct exposition *text, const char *name, const char *value)
{
    buf_printf(&text->labels, "%s%s=\"", text->labels.size > 0 ? "," : "", name);
    for (const char *c = value; *c; c++) {
        if (*c == '"' || *c == '\\' || *c == '\n')
            buf_append_byte(&text->labels, '\\');
        buf_append_byte(&text->labels, (char)(*c == '\n' ? 'n' : *c));
    }
    buf_append_byte(&text->labels, '"');
}

void exposition_clear_labels(struct exposition *text)
{
    buf_clear(&text->labels);
}

static void begin_sample(struct exposition *text, const char *suffix)
{
    buf_printf(text->out, "%s%s", text->family, suffix);
    if (text->labels.size > 0)
        buf_printf(text->out, "{%s}", buf_text(&text->labels));
}

static void put_count(struct exposition *text, const char *suffix, int64_t count)
{
    begin_sample(text, suffix);
    buf_printf(text->out, " %" PRId64 "\n", count);
}

static void put_seconds(struct exposition *text, const char *suffix, int64_t us)
{
    begin_sample(text, suffix);
    buf_printf(text->out, " %" PRId64 ".%06" PRId64 "\n", us / US_PER_SECOND, us % US_PER_SECOND);
}

static void put_count_of(struct exposition *text, const char *suffix, const char *label, const char *value,
                         int64_t count)
{
    size_t others = text->labels.size;

    exposition_label(text, label, value);
    put_count(text, suffix, count);
    buf_truncate(&text->labels, others);
}

void exposition_count(struct exposition *text, int64_t count)
{
    put_count(text, "", count);
}

void exposition_seconds(struct exposition *text, int64_t us)
{
    put_seconds(text, "", us);
}

void exposition_count_of(struct exposition *text, const char *label, const char *value, int64_t count)
{
    put_count_of(text, "", label, value, count);
}

void exposition_histogram(struct exposition *text, const struct histogram *histogram)
{
    int64_t so_far = 0;
    char bound[32];

    for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
        so_far += histogram->buckets[i];
        snprintf(bound, sizeof(bound), "%g", (double)histogram_bounds_us[i] / US_PER_SECOND);
        put_count_of(text, "_bucket", "le", bound, so_far);
    }
    put_count_of(text, "_bucket", "le", "+Inf", histogram->count);
    put_seconds(text, "_sum", histogram->sum_us);
    put_count(text, "_count", histogram->count);
}
