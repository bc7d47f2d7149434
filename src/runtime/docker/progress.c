#include "runtime/docker/progress.h"

#include "base/json.h"
#include "runtime/docker/engine.h"

enum {
    MAX_LINE_BYTES = 1024 * 1024
};

/* The message for a step that failed would quote its whole command. */
static void read_fault(struct error *fault, struct slice report)
{
    struct slice detail = json_get(report, "errorDetail");
    AUTO_FREE char *message =
        json_to_text(json_get(detail, "message")) ?: json_to_text(json_get(report, "error"));
    struct slice code = json_get(detail, "code");

    if (!message)
        return;
    if (json_type(code) == JSON_NUMBER && slice_starts_with(slice_of(message), SLICE("The command ")))
        error_set(fault, ERROR_IMAGE, "exit status %.*s", SLICE_BRIEF(code));
    else
        error_set(fault, ERROR_IMAGE, "%s", message);
}

static void read_report(struct progress *progress)
{
    AUTO_BUF struct buf text = {0};
    struct slice report;
    struct error ignored;

    if (progress->fault.kind == ERROR_NONE && json_parse(buf_slice(&progress->line), &report, &ignored)) {
        struct slice stream = json_get(report, "stream");

        read_fault(&progress->fault, report);
        if (progress->output && json_type(stream) == JSON_STRING) {
            json_unquote(&text, stream);
            progress->output(progress, buf_slice(&text));
        }
    }
    buf_clear(&progress->line);
}

void progress_read(struct progress *progress, struct slice bytes)
{
    while (bytes.size > 0) {
        const char *end = memchr(bytes.data, '\n', bytes.size);
        struct slice part = slice_head(bytes, end ? (size_t)(end - bytes.data) : bytes.size);

        buf_append(&progress->line, slice_head(part, MAX_LINE_BYTES - progress->line.size));
        bytes = slice_after(bytes, part.size + 1);
        if (end)
            read_report(progress);
    }
}

bool progress_end(struct progress *progress, const struct http_response *response, const struct error *lost,
                  struct error *err)
{
    read_report(progress);
    if (engine_succeeded(response, lost, ERROR_IMAGE, err))
        *err = progress->fault;
    progress->fault.kind = ERROR_NONE;
    return err->kind == ERROR_NONE;
}

void progress_free(struct progress *progress)
{
    buf_free(&progress->line);
}
