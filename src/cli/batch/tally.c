#include "cli/batch/tally.h"

#include "base/json.h"
#include "base/utf8.h"

#include <stdio.h>

void tally_add(struct tally *tally, struct slice kind)
{
    tally->done++;
    if (kind.size == 0)
        return;
    tally->failed++;

    char name[TALLY_KIND_BYTES];
    struct kind_count *entry = tally->kinds;
    const struct kind_count *last = &tally->kinds[TALLY_KINDS - 1];

    snprintf(name, sizeof(name), "%.*s", (int)kind.size - 2, kind.data + 1);
    while (entry < last && entry->count > 0 && strcmp(entry->name, name) != 0)
        entry++;
    if (entry->count++ == 0)
        snprintf(entry->name, sizeof(entry->name), "%s", entry < last ? name : "other");
}

static int commonest_first(const void *a, const void *b)
{
    const struct kind_count *left = a, *right = b;

    if (left->count != right->count)
        return left->count < right->count ? 1 : -1;
    return strcmp(left->name, right->name);
}

static double rate_of(const struct tally *tally, double seconds)
{
    return seconds > 0 ? (double)(tally->done - tally->kept) / seconds : 0;
}

static void write_json(struct buf *out, const struct tally *tally, double seconds, bool complete)
{
    buf_printf(out,
               "{\"complete\":%s,\"results\":%zu,\"succeeded\":%zu,\"failed\":%zu,\"kept\":%zu,"
               "\"seconds\":%.6f,\"calls_per_second\":%.3f,\"error_kinds\":{",
               complete ? "true" : "false", tally->done, tally->done - tally->failed, tally->failed,
               tally->kept, seconds, rate_of(tally, seconds));
    for (size_t i = 0; i < TALLY_KINDS && tally->kinds[i].count > 0; i++) {
        json_comma(out);
        json_quote(out, slice_of(tally->kinds[i].name));
        buf_printf(out, ":%zu", tally->kinds[i].count);
    }
    buf_append_text(out, "}}\n");
}

static void write_text(struct buf *out, const struct tally *tally, double seconds, bool complete)
{
    buf_printf(out, "%zu result%s%s", tally->done, tally->done == 1 ? "" : "s", complete ? "" : " so far");
    if (tally->kept > 0)
        buf_printf(out, " (%zu kept from before)", tally->kept);
    buf_printf(out, " in %.1f s, %.1f calls/s: %zu succeeded, %zu failed\n", seconds, rate_of(tally, seconds),
               tally->done - tally->failed, tally->failed);
    for (size_t i = 0; i < TALLY_KINDS && tally->kinds[i].count > 0; i++) {
        buf_printf(out, "%9zu  ", tally->kinds[i].count);
        utf8_append_printable(out, slice_of(tally->kinds[i].name));
        buf_append_byte(out, '\n');
    }
}

void tally_print(const struct tally *tally, double seconds, bool complete, bool json)
{
    AUTO_BUF struct buf text = {0};
    struct tally sorted = *tally;

    qsort(sorted.kinds, TALLY_KINDS, sizeof(*sorted.kinds), commonest_first);
    (json ? write_json : write_text)(&text, &sorted, seconds, complete);
    fputs(buf_text(&text), stderr);
}
