#include "cli/status_text.h"

#include "base/json.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <wchar.h>

enum {
    PAGE_COLUMNS = 100,
    GAP = 2,
    MAX_CELLS = 10,
    MAX_LISTED = 10,
};

enum format {
    TEXT,
    RULE,

    /* These are set flush right. */
    NUMBER,
    RATE,
    SHARE,    /* so many of `whole` */
    DURATION, /* in microseconds */
    AGE,      /* of a time in milliseconds */
};

struct column {
    const char *title;
    const char *key;
    enum format format;
    const char *whole;
};

struct table {
    const char *key;
    bool is_list; /* of which the first few will do */
    struct column columns[MAX_CELLS + 1];
};

/* clang-format off */
#define COLUMN(title_, key_, format_) {.title = title_, .key = key_, .format = format_}

static const struct table tables[] = {
    {"workers", false, {
        COLUMN("WORKER", "name", TEXT), COLUMN("STATE", "state", TEXT), COLUMN("VERSION", "version", TEXT),
        COLUMN("UP", "uptime_us", DURATION), {"ENGINES", "engines_up", SHARE, "engines"},
        {"BUSY", "containers_busy", SHARE, "containers"}, COLUMN("SESSIONS", "sessions", NUMBER),
        COLUMN("RUN", "running", NUMBER), COLUMN("WAIT", "waiting", NUMBER),
        COLUMN("CALLS/S", "calls_per_second", RATE)}},
    {"queues", false, {
        COLUMN("QUEUE", "name", TEXT), {"CONNECTED", "connected", SHARE, "workers"},
        COLUMN("BACKLOG", "backlog", NUMBER), COLUMN("DEAD", "dead_letters", NUMBER)}},
    {"rules", false, {
        COLUMN("RULE", "name", RULE), COLUMN("RUN", "running", NUMBER), COLUMN("WAIT", "waiting", NUMBER),
        COLUMN("CALLS", "calls", NUMBER), COLUMN("ERRORS", "errors", NUMBER),
        COLUMN("P50", "p50_us", DURATION), COLUMN("P99", "p99_us", DURATION)}},
    {"sessions", true, {
        COLUMN("SESSION", "session_id", TEXT), COLUMN("TENANT", "tenant", TEXT), COLUMN("RULE", "rule", TEXT),
        COLUMN("WORKER", "worker", TEXT), COLUMN("STATE", "state", TEXT), COLUMN("AGE", "at_ms", AGE)}},
    {"running", true, {
        COLUMN("RUNNING JOB", "job_id", TEXT), COLUMN("TOOL", "tool", TEXT), COLUMN("WORKER", "worker", TEXT),
        COLUMN("ATTEMPT", "attempt", NUMBER), COLUMN("FOR", "at_ms", AGE)}},
    {"recent", true, {
        COLUMN("RECENT JOB", "job_id", TEXT), COLUMN("TOOL", "tool", TEXT), COLUMN("WORKER", "worker", TEXT),
        COLUMN("OUTCOME", "outcome", TEXT), COLUMN("TOOK", "run_us", DURATION), COLUMN("AGO", "at_ms", AGE)}},
    {"dead", true, {
        COLUMN("DEAD LETTER", "job_id", TEXT), COLUMN("TOOL", "tool", TEXT), COLUMN("WORKER", "worker", TEXT),
        COLUMN("CAUSE", "outcome", TEXT), COLUMN("AGO", "at_ms", AGE)}},
};
/* clang-format on */

/* Takes the first character off `text`, which is UTF-8. */
static uint32_t take_character(struct slice *text)
{
    int length = abs(utf8_measure(*text));
    uint32_t code = (unsigned char)text->data[0] & (length == 1 ? 0xFFU : 0x7FU >> length);

    for (int i = 1; i < length; i++)
        code = code << 6 | (text->data[i] & 0x3F);
    *text = slice_after(*text, (size_t)length);
    return code;
}

/* The start of `text` that fits in `*columns`, which becomes what that takes. */
static struct slice fit(struct slice text, size_t *columns)
{
    size_t used = 0;
    size_t size = 0;

    for (struct slice rest = text; rest.size > 0; size = text.size - rest.size) {
        size_t width = (size_t)abs(wcwidth((wchar_t)take_character(&rest)));

        if (used + width > *columns)
            break;
        used += width;
    }
    *columns = used;
    return slice_head(text, size);
}

static void put_string(struct buf *out, struct slice value)
{
    AUTO_BUF struct buf text = {0};

    json_unquote(&text, value);
    utf8_append_printable(out, buf_slice(&text));
}

static void put_number(struct buf *out, int64_t number)
{
    if (number >= 1000)
        put_number(out, number / 1000);
    buf_printf(out, number >= 1000 ? ",%03d" : "%d", (int)(number % 1000));
}

static void put_duration(struct buf *out, double us)
{
    static const struct {
        double us;
        const char *name;
    } units[] = {{1e3, "ms"}, {1e6, "s"}, {60e6, "min"}, {3600e6, "h"}, {86400e6, "d"}};
    size_t unit = 0;

    while (unit + 1 < ARRAY_SIZE(units) && us >= units[unit + 1].us)
        unit++;
    buf_printf(out, "%.*f %s", us < 9.95 * units[unit].us, us / units[unit].us, units[unit].name);
}

static void put_value(struct buf *out, const struct column *column, struct slice row, int64_t now_ms)
{
    struct slice value = json_get(row, column->key);
    int64_t count = json_count(value);

    if (value.size == 0) {
        buf_append_byte(out, '-');
    } else if (column->format == RULE && json_string_is(json_get(row, "kind"), "none")) {
        buf_append_text(out, "(no rule)");
    } else if (column->format <= RULE) {
        put_string(out, value);
        if (json_string_is(json_get(row, "kind"), "executor"))
            buf_append_text(out, " (executor)");
    } else if (column->format == DURATION) {
        put_duration(out, (double)count);
    } else if (column->format == AGE) {
        put_duration(out, (double)MAX(now_ms - count, 0) * 1000);
    } else if (column->format == RATE && count < 100 && json_type(value) == JSON_NUMBER) {
        buf_printf(out, "%.1f", MAX(json_number(value), 0));
    } else {
        put_number(out, count);
    }
    if (column->format == SHARE)
        buf_printf(out, "/%" PRId64, json_count(json_get(row, column->whole)));
}

struct layout {
    const struct column *columns;
    size_t widths[MAX_CELLS];
    int64_t now_ms;
};

/* An empty `row` stands for the titles. */
static void write_cell(struct buf *cell, const struct layout *layout, size_t index, struct slice row)
{
    buf_clear(cell);
    if (row.size > 0)
        put_value(cell, &layout->columns[index], row, layout->now_ms);
    else
        buf_append_text(cell, layout->columns[index].title);
}

static void measure_row(struct layout *layout, struct slice row)
{
    AUTO_BUF struct buf cell = {0};

    for (size_t i = 0; layout->columns[i].title; i++) {
        size_t width = PAGE_COLUMNS;

        write_cell(&cell, layout, i, row);
        fit(buf_slice(&cell), &width);
        layout->widths[i] = MAX(layout->widths[i], width);
    }
}

/* The widest column gives way first. */
static void narrow(struct layout *layout)
{
    for (;;) {
        size_t *widest = layout->widths;
        size_t total = 0;

        for (size_t i = 0; layout->columns[i].title; i++) {
            total += layout->widths[i] + (i > 0 ? GAP : 0);
            if (layout->widths[i] > *widest)
                widest = &layout->widths[i];
        }
        if (total <= PAGE_COLUMNS)
            return;
        --*widest;
    }
}

static void put_row(struct buf *out, const struct layout *layout, struct slice row)
{
    AUTO_BUF struct buf cell = {0};

    for (size_t i = 0; layout->columns[i].title; i++) {
        size_t used = layout->widths[i];

        write_cell(&cell, layout, i, row);
        if (fit(buf_slice(&cell), &used).size < cell.size) {
            used = layout->widths[i] - 1;
            buf_truncate(&cell, fit(buf_slice(&cell), &used).size);
            buf_append_text(&cell, "…");
            used++;
        }

        int spare = (int)(layout->widths[i] - used);
        int before = layout->columns[i].format > RULE ? spare : 0;

        buf_printf(out, "%*s%s%*s", before + (i > 0 ? GAP : 0), "", buf_text(&cell), spare - before, "");
    }
    buf_append_byte(out, '\n');
}

static void put_table(struct buf *out, const struct table *table, struct slice report)
{
    struct layout layout = {.columns = table->columns, .now_ms = json_count(json_get(report, "time_ms"))};
    struct slice rows = json_get(report, table->key);
    int64_t total = json_count(json_get(json_get(report, "totals"), table->key));
    int64_t count = 0;

    measure_row(&layout, SLICE(""));
    for (struct json_entry row = json_entries(rows);
         (!table->is_list || count < MAX_LISTED) && json_next(&row); count++)
        measure_row(&layout, row.value);
    if (count == 0)
        return;
    narrow(&layout);
    buf_append_byte(out, '\n');
    put_row(out, &layout, SLICE(""));

    int64_t left = count;

    for (struct json_entry row = json_entries(rows); left-- > 0 && json_next(&row);)
        put_row(out, &layout, row.value);
    if (total > count)
        buf_printf(out, "and %" PRId64 " more\n", total - count);
}

static void put_headline(struct buf *out, struct slice report)
{
    static const struct column counts[] = {COLUMN(" running, ", "running", NUMBER),
                                           COLUMN(" waiting", "waiting", NUMBER)};
    static const struct column rate = COLUMN(" calls/s", "calls_per_second", RATE);
    struct slice totals = json_get(report, "totals");
    struct slice lately = json_get(report, "lately");
    int64_t workers = json_count(json_get(totals, "workers"));

    buf_printf(out, "%" PRId64 " worker%s: ", workers, workers == 1 ? "" : "s");
    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        put_value(out, &counts[i], totals, 0);
        buf_append_text(out, counts[i].title);
    }
    buf_append_text(out, ". ");
    put_value(out, &rate, lately, 0);
    buf_append_text(out, rate.title);
    if (json_get(lately, "p50_us").size > 0) {
        buf_append_text(out, ", p50 ");
        put_duration(out, (double)json_count(json_get(lately, "p50_us")));
        buf_append_text(out, ", p99 ");
        put_duration(out, (double)json_count(json_get(lately, "p99_us")));
    }
    buf_append_text(out, ".\n");
}

static void put_sparkline(struct buf *out, struct slice history)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    int64_t most = 0;

    for (struct json_entry point = json_entries(history); json_next(&point);)
        most = MAX(most, json_count(json_get(point.value, "calls")));
    if (most == 0)
        return;
    for (struct json_entry point = json_entries(history); json_next(&point);)
        buf_append_text(out, bars[(json_count(json_get(point.value, "calls")) * 7 + most - 1) / most]);
    buf_append_text(out, "  calls, over two minutes\n");
}

void status_write_text(struct slice report, struct buf *out)
{
    struct slice notice = json_get(report, "notice");

    if (json_count(json_get(json_get(report, "totals"), "workers")) == 0) {
        buf_append_text(out, "No worker is running on this store.\n");
        return;
    }
    if (notice.size > 0) {
        put_string(out, notice);
        buf_append_byte(out, '\n');
    }
    put_headline(out, report);
    put_sparkline(out, json_get(report, "history"));
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        put_table(out, &tables[i], report);
}

/* In valid JSON, control characters are white space, and whatever is past ASCII is inside a string. */
void status_write_json(struct slice report, struct buf *out)
{
    while (report.size > 0) {
        uint32_t code = take_character(&report);

        if (code > 0xFFFF)
            buf_printf(out, "\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
        else if (code >= 0x7F)
            buf_printf(out, "\\u%04x", code);
        else if (code >= ' ')
            buf_append_byte(out, (char)code);
    }
    buf_append_byte(out, '\n');
}
