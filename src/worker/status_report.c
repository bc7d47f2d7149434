#include "worker/status_report.h"

#include "base/clock.h"
#include "base/json.h"

#include <uthash.h>

enum {
    RATE_STEPS = 5, /* over which the present rate and latency are taken */
    MAX_LISTED = 50,
};

enum list {
    LIST_RUNNING,
    LIST_SESSIONS,
    LIST_RECENT,
    LIST_DEAD,
    LIST_COUNT
};

static const struct {
    const char *key;
    bool newest_first;
} lists[LIST_COUNT] = {{"running", false}, {"sessions", false}, {"recent", true}, {"dead", true}};

/* The slices are JSON values. */
struct snapshot {
    struct slice address, time_ms, step, history, worker, name, queues, rules;
    struct slice lists[LIST_COUNT];
    UT_hash_handle hh;
};

/* What the workers say of one rule, or of one queue. */
struct row {
    struct slice name;
    struct slice kind;
    int64_t running, waiting;
    struct figures figures;
    int64_t workers, connected, backlog, dead_letters; /* the last two are negative while unknown */
    UT_hash_handle hh;
    char key[];
};

struct report {
    struct snapshot *snapshots;
    int64_t time_ms;                          /* of the newest snapshot */
    int64_t last_step;                        /* of the history */
    struct figures history[STATUS_STEPS - 1]; /* newest first */
    struct buf *out;
};

#define FREE_TABLE(table)                                                                                    \
    do {                                                                                                     \
        typeof(table) item = table;                                                                          \
                                                                                                             \
        HASH_CLEAR(hh, table);                                                                               \
        for (typeof(table) next; item; item = next) {                                                        \
            next = item->hh.next;                                                                            \
            free(item);                                                                                      \
        }                                                                                                    \
    } while (0)

static int64_t count_in(struct slice object, const char *name)
{
    return json_count(json_get(object, name));
}

static bool parse_snapshot(struct slice line, struct snapshot *snapshot)
{
    const struct json_field fields[] = {
        {"address", JSON_STRING, &snapshot->address},
        {"time_ms", JSON_NUMBER, &snapshot->time_ms},
        {"step", JSON_NUMBER, &snapshot->step},
        {"history", JSON_OBJECT, &snapshot->history},
        {"worker", JSON_OBJECT, &snapshot->worker},
        {"queues", JSON_ARRAY, &snapshot->queues},
        {"rules", JSON_ARRAY, &snapshot->rules},
        {"running", JSON_ARRAY, &snapshot->lists[LIST_RUNNING]},
        {"sessions", JSON_ARRAY, &snapshot->lists[LIST_SESSIONS]},
        {"recent", JSON_ARRAY, &snapshot->lists[LIST_RECENT]},
        {"dead", JSON_ARRAY, &snapshot->lists[LIST_DEAD]},
    };
    struct slice object;
    struct error err;

    if (!json_parse(line, &object, &err) || json_type(object) != JSON_OBJECT ||
        !json_pick(object, fields, ARRAY_SIZE(fields), JSON_ALLOW_OTHERS, &err))
        return false;
    snapshot->name = json_get(snapshot->worker, "name");
    if (snapshot->address.size == 0)
        snapshot->address = snapshot->name;
    return json_type(snapshot->name) == JSON_STRING;
}

static void add_snapshot(struct report *report, struct slice line)
{
    struct snapshot parsed = {0};
    struct snapshot *snapshot;

    if (!parse_snapshot(line, &parsed))
        return;
    HASH_FIND(hh, report->snapshots, parsed.address.data, parsed.address.size, snapshot);
    if (snapshot)
        return;
    snapshot = mem_alloc(sizeof(*snapshot));
    *snapshot = parsed;
    HASH_ADD_KEYPTR(hh, report->snapshots, snapshot->address.data, snapshot->address.size, snapshot);
    report->time_ms = MAX(report->time_ms, json_count(snapshot->time_ms));
    report->last_step = MAX(report->last_step, json_count(snapshot->step) - 2);
}

static int compare_names(const struct snapshot *a, const struct snapshot *b)
{
    return memcmp(a->name.data, b->name.data, MIN(a->name.size, b->name.size));
}

/* Adds to the pool's history, and returns the worker's part of the last RATE_STEPS. */
static struct figures add_history(struct report *report, const struct snapshot *snapshot)
{
    struct figures lately = {0};

    for (struct json_entry entry = json_entries(snapshot->history); json_next(&entry);) {
        int64_t step =
            json_count(snapshot->step) - strtoul(entry.key.data + 1, NULL, 10) % (STATUS_STEPS + 1);
        int64_t age = report->last_step - step;
        struct figures figures = figures_read(entry.value);

        if (age >= 0 && age < (int64_t)ARRAY_SIZE(report->history))
            figures_add(&report->history[age], &figures, 1);
        if (age >= 0 && age < RATE_STEPS)
            figures_add(&lately, &figures, 1);
    }
    return lately;
}

static void put_rate(struct buf *out, const struct figures *lately)
{
    json_key(out, "calls_per_second");
    buf_printf(out, "%.1f", (double)lately->calls * 1000 / (RATE_STEPS * STATUS_STEP_MS));
}

static void put_members(struct buf *out, struct slice object)
{
    for (struct json_entry member = json_entries(object); json_next(&member);)
        if (member.has_keys)
            json_put_member(out, &member);
}

static void put_workers(struct report *report)
{
    struct buf *out = report->out;

    json_open(out, "workers", '[');
    for (const struct snapshot *snapshot = report->snapshots; snapshot; snapshot = snapshot->hh.next) {
        struct figures lately = add_history(report, snapshot);

        json_open(out, NULL, '{');
        put_members(out, snapshot->worker);
        put_rate(out, &lately);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

static void put_totals(const struct report *report)
{
    static const char *const keys[] = {"running", "waiting", "containers", "sessions"};
    struct figures lately = {0};
    struct buf *out = report->out;

    json_open(out, "totals", '{');
    json_put_number(out, "workers", HASH_COUNT(report->snapshots));
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        int64_t sum = 0;

        for (const struct snapshot *snapshot = report->snapshots; snapshot; snapshot = snapshot->hh.next)
            sum += count_in(snapshot->worker, keys[i]);
        json_put_number(out, keys[i], sum);
    }
    buf_append_byte(out, '}');
    for (size_t age = 0; age < RATE_STEPS; age++)
        figures_add(&lately, &report->history[age], 1);
    json_open(out, "lately", '{');
    put_rate(out, &lately);
    figures_put_summary(&lately, out);
    buf_append_byte(out, '}');
}

static void put_history(const struct report *report)
{
    struct buf *out = report->out;

    json_put_number(out, "step_ms", STATUS_STEP_MS);
    json_open(out, "history", '[');
    for (size_t age = ARRAY_SIZE(report->history); age-- > 0;) {
        json_open(out, NULL, '{');
        figures_put_summary(&report->history[age], out);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

static struct row *row_for(struct row **rows, struct slice object)
{
    struct slice name = json_get(object, "name");
    struct slice kind = json_get(object, "kind");
    struct row *fresh = mem_alloc(sizeof(*fresh) + name.size + kind.size);
    char *room = fresh->key;
    struct row *row;

    fresh->name = slice_copy(&room, name);
    fresh->kind = slice_copy(&room, kind);
    fresh->backlog = fresh->dead_letters = -1;
    HASH_FIND(hh, *rows, fresh->key, name.size + kind.size, row);
    if (row) {
        free(fresh);
        return row;
    }
    HASH_ADD(hh, *rows, key, name.size + kind.size, fresh);
    return fresh;
}

static void open_row(struct buf *out, const struct row *row)
{
    json_open(out, NULL, '{');
    if (row->name.size > 0)
        json_put_raw(out, "name", row->name);
    if (row->kind.size > 0)
        json_put_raw(out, "kind", row->kind);
}

static void add_rule(struct row *row, struct slice rule)
{
    struct figures figures = figures_read(json_get(rule, "figures"));

    row->running += count_in(rule, "running");
    row->waiting += count_in(rule, "waiting");
    figures_add(&row->figures, &figures, 1);
}

static void put_rules(const struct report *report)
{
    struct row *rows = NULL;
    struct buf *out = report->out;

    for (const struct snapshot *snapshot = report->snapshots; snapshot; snapshot = snapshot->hh.next)
        for (struct json_entry rule = json_entries(snapshot->rules); json_next(&rule);)
            add_rule(row_for(&rows, rule.value), rule.value);
    json_open(out, "rules", '[');
    for (const struct row *row = rows; row; row = row->hh.next) {
        open_row(out, row);
        json_put_number(out, "running", row->running);
        json_put_number(out, "waiting", row->waiting);
        figures_put_summary(&row->figures, out);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
    FREE_TABLE(rows);
}

static void add_queue(struct row *row, struct slice queue)
{
    row->workers++;
    row->connected += count_in(queue, "connected");
    if (json_get(queue, "backlog_share").size > 0)
        row->backlog = MAX(row->backlog, 0) + count_in(queue, "backlog_share");
    if (json_get(queue, "backlog").size > 0)
        row->backlog = MAX(row->backlog, count_in(queue, "backlog"));
    if (json_get(queue, "dead_letters").size > 0)
        row->dead_letters = MAX(row->dead_letters, count_in(queue, "dead_letters"));
}

static void put_queues(const struct report *report)
{
    struct row *rows = NULL;
    struct buf *out = report->out;

    for (const struct snapshot *snapshot = report->snapshots; snapshot; snapshot = snapshot->hh.next)
        for (struct json_entry queue = json_entries(snapshot->queues); json_next(&queue);)
            add_queue(row_for(&rows, queue.value), queue.value);
    json_open(out, "queues", '[');
    for (const struct row *row = rows; row; row = row->hh.next) {
        open_row(out, row);
        json_put_number(out, "workers", row->workers);
        json_put_number(out, "connected", row->connected);
        if (row->backlog >= 0)
            json_put_number(out, "backlog", row->backlog);
        if (row->dead_letters >= 0)
            json_put_number(out, "dead_letters", row->dead_letters);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
    FREE_TABLE(rows);
}

struct listed {
    struct slice entry;
    struct slice worker;
    int64_t rank;
};

/* Keeps the MAX_LISTED with the lowest ranks, in order, and returns how many there are now. */
static size_t insert(struct listed kept[MAX_LISTED + 1], size_t count, struct listed another)
{
    size_t place = count;

    for (; place > 0 && kept[place - 1].rank > another.rank; place--)
        kept[place] = kept[place - 1];
    kept[place] = another;
    return MIN(count + 1, MAX_LISTED);
}

static void put_list(const struct report *report, enum list list)
{
    struct listed kept[MAX_LISTED + 1];
    size_t count = 0;
    struct buf *out = report->out;

    for (const struct snapshot *snapshot = report->snapshots; snapshot; snapshot = snapshot->hh.next)
        for (struct json_entry entry = json_entries(snapshot->lists[list]); json_next(&entry);) {
            int64_t at_ms = count_in(entry.value, "at_ms");

            count = insert(
                kept, count,
                (struct listed){entry.value, snapshot->name, lists[list].newest_first ? -at_ms : at_ms});
        }
    json_open(out, lists[list].key, '[');
    for (size_t i = 0; i < count; i++) {
        json_open(out, NULL, '{');
        put_members(out, kept[i].entry);
        json_put_raw(out, "worker", kept[i].worker);
        buf_append_byte(out, '}');
    }
    buf_append_byte(out, ']');
}

void status_write_report(struct slice snapshots, const char *notice, struct buf *out)
{
    struct report report = {.out = out};

    while (snapshots.size > 0) {
        const char *end = memchr(snapshots.data, '\n', snapshots.size);
        struct slice line = end ? slice_head(snapshots, (size_t)(end - snapshots.data)) : snapshots;

        add_snapshot(&report, line);
        snapshots = slice_after(snapshots, line.size + 1);
    }
    HASH_SORT(report.snapshots, compare_names);
    buf_append_byte(out, '{');
    json_put_number(out, "time_ms", report.snapshots ? report.time_ms : clock_wall_us() / US_PER_MS);
    json_put_text(out, "notice", notice);
    put_workers(&report);
    put_totals(&report);
    put_queues(&report);
    put_rules(&report);
    for (enum list list = 0; list < LIST_COUNT; list++)
        put_list(&report, list);
    put_history(&report);
    buf_append_byte(out, '}');
    FREE_TABLE(report.snapshots);
}
