#include "cli/batch/resume.h"

#include "base/json.h"
#include "cli/batch/record.h"

#include <sys/stat.h>
#include <unistd.h>

enum {
    LONGEST_RECORD_BYTES = 1 << 30
};

struct resume {
    struct lines *input;
    struct output *output;
    struct tally *tally;
    struct lines results; /* reads the output */
    off_t cut;            /* the output is final up to here */
    size_t last_final;    /* the last line of input that that part answers */
    bool cut_is_found;
};

static struct lines reader_of(int fd, const char *name)
{
    return (struct lines){.fd = fd, .name = name, .limit = LONGEST_RECORD_BYTES};
}

/* At the end of the file, or at a last line that is torn, the record is zeroed. */
static bool read_record(struct lines *reader, struct line *line, struct record *record, struct error *err)
{
    if (!lines_read(reader, line, err))
        return false;

    /* The hole at the start of a spill can end inside a block. */
    for (; line->number == 1 && line->text.size > 0 && line->text.data[0] == '\0'; line->offset++)
        line->text = slice_after(line->text, 1);
    if (record_parse(record, line->text, err) && record->origin.line > 0)
        return true;
    *record = (struct record){0};
    return (line->text.size == 0 && line->number == 0) ||
           (line->unfinished && record_may_begin(line->text)) ||
           error_set(err, ERROR_INVALID,
                     "line %zu of %s is not a result of `toolq submit`: name another file with -o",
                     line->number, reader->name);
}

static bool index_spill(struct spill *spill, struct error *err)
{
    AUTO_LINES struct lines reader = reader_of(spill->fd, spill->name);
    off_t start = lseek(spill->fd, 0, SEEK_DATA);
    struct record record;
    struct line line;

    if (start < 0)
        return true; /* there is no data */
    while (read_record(&reader, &line, &record, err)) {
        spill->size = start + line.offset;
        if (record.origin.line == 0 || line.unfinished)
            return true;
        if (!record.retryable &&
            !spill_index(spill, (struct place){record.origin.line, spill->size, line.text.size}, err))
            return false;
    }
    return false;
}

static bool refuse(const struct resume *resume, const char *file, size_t line, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "%s does not belong to %s: they differ at line %zu of the input. Restore the input, or "
                     "name another file with -o",
                     file, resume->input->name, line);
}

static bool answers(const struct record *record, const struct line *line)
{
    struct line as_refused = *line;

    /* The line may have been over a limit that has since been raised. */
    as_refused.too_long = json_string_is(record->kind, error_kind_name(ERROR_TOO_LARGE));
    return record->origin.line == line->number && (record->origin.hash == origin_of(line).hash ||
                                                   record->origin.hash == origin_of(&as_refused).hash);
}

/* Checks the spill's record for a line, if it has one, and counts it unless the output's was counted. */
static bool check_spilled(struct resume *resume, const struct line *line, bool counted, struct error *err)
{
    struct spill *spill = resume->output->spill;
    AUTO_BUF struct buf text = {0};
    struct record record;
    struct place place;

    if (!spill_find(spill, line->number, &place, err))
        return false;
    if (place.line == 0)
        return true;
    if (!spill_read(spill, place, &text, err) || !record_parse(&record, buf_slice(&text), err))
        return false;
    if (!answers(&record, line))
        return refuse(resume, spill->name, line->number, err);
    if (!counted)
        tally_add(resume->tally, record.kind);
    return true;
}

/* Checks the output's next record, if it has one. `line` is zeroed at the end of the input. */
static bool check_line(struct resume *resume, const struct line *line, struct error *err)
{
    struct record record;
    struct line written;

    if (!read_record(&resume->results, &written, &record, err))
        return false;
    if (record.origin.line > 0 && !answers(&record, line))
        return refuse(resume, resume->output->name, line->number ? line->number : record.origin.line, err);

    bool stays = record.origin.line > 0 && !record.retryable;

    if (stays)
        tally_add(resume->tally, record.kind);
    if (!resume->cut_is_found) {
        resume->cut = written.offset;
        resume->cut_is_found = !stays || written.unfinished;
        if (!resume->cut_is_found)
            resume->last_final = line->number;
    }
    return line->number == 0 || check_spilled(resume, line, stays, err);
}

static bool check_all(struct resume *resume, struct error *err)
{
    const struct spill *spill = resume->output->spill;
    struct line line;

    do {
        if (!lines_read(resume->input, &line, err) || !check_line(resume, &line, err))
            return false;
        resume->tally->total += line.number > 0;
    } while (line.number > 0);
    return spill->highest <= resume->input->count || refuse(resume, spill->name, spill->highest, err);
}

static bool cut_output(struct resume *resume, struct error *err)
{
    struct output *output = resume->output;
    struct spill *spill = output->spill;
    AUTO_LINES struct lines tail = reader_of(output->fd, output->name);
    struct record record;
    struct line line;

    spill->next = resume->last_final + 1;
    if (ftruncate(spill->fd, spill->size) < 0)
        return error_from_errno(err, "cannot write %s", spill->name);
    lseek(output->fd, resume->cut, SEEK_SET);
    do {
        if (!read_record(&tail, &line, &record, err))
            return false;
        if (record.origin.line > 0 && !record.retryable &&
            !spill_put(spill, record.origin.line, line.text, err))
            return false;
    } while (record.origin.line > 0);

    if (!spill_flush(spill, err))
        return false;
    if (fdatasync(spill->fd) < 0)
        return error_from_errno(err, "cannot write %s", spill->name);
    return ftruncate(output->fd, resume->cut) == 0 || error_from_errno(err, "cannot write %s", output->name);
}

bool resume_prepare(struct lines *input, struct output *output, struct tally *tally, struct error *err)
{
    struct resume resume = {input, output, tally, .results = reader_of(output->fd, output->name)};
    bool ok = index_spill(output->spill, err) && check_all(&resume, err) && cut_output(&resume, err);
    struct stat pending;

    lines_free(&resume.results);
    output->broken = !ok && (fstat(output->spill->fd, &pending) < 0 || pending.st_size > 0);
    tally->kept = tally->done;
    return ok;
}
