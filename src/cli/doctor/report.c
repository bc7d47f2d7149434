/* The doctor's findings: as text while they come, or as JSON at the end. */
#include "cli/doctor/doctor.h"

#include "base/json.h"
#include "base/utf8.h"
#include "cli/cli.h"

#include <stdarg.h>
#include <stdio.h>

static const char *const verdict_names[VERDICT_COUNT] = {"ok", "warning", "failed"};

static void print_line(const char *margin, const char *text)
{
    AUTO_BUF struct buf line = {0};

    utf8_append_printable(&line, slice_of(text));
    printf("%s%s\n", margin, buf_text(&line));
    fflush(stdout);
}

void report_subject(struct doctor *doctor, const char *format, ...)
{
    struct error said;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(said.message, sizeof(said.message), format, arguments);
    va_end(arguments);
    free(doctor->subject);
    doctor->subject = mem_strdup(said.message);
    if (!doctor->json)
        print_line("", doctor->subject);
}

static void add(struct doctor *doctor, enum verdict verdict, const char *check, const char *fix,
                const char *message)
{
    struct buf *out = &doctor->findings;

    doctor->counts[verdict]++;
    buf_append_text(out, out->size > 0 ? ",{" : "{");
    json_put_text(out, "subject", doctor->subject);
    json_put_text(out, "check", check);
    json_put_text(out, "status", verdict_names[verdict]);
    json_put_text(out, "message", message);
    json_put_text(out, "fix", fix);
    buf_append_byte(out, '}');
    if (doctor->json)
        return;
    printf("  %-8s %-12s ", verdict_names[verdict], check);
    print_line("", message);
    if (fix)
        print_line("                        Fix: ", fix);
}

void report_ok(struct doctor *doctor, const char *check, const char *format, ...)
{
    struct error said;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(said.message, sizeof(said.message), format, arguments);
    va_end(arguments);
    add(doctor, VERDICT_OK, check, NULL, said.message);
}

void report_problem(struct doctor *doctor, enum verdict verdict, const char *check, const char *fix,
                    const char *format, ...)
{
    struct error said;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(said.message, sizeof(said.message), format, arguments);
    va_end(arguments);
    add(doctor, verdict, check, fix, said.message);
}

int report_end(struct doctor *doctor)
{
    const size_t *counts = doctor->counts;
    bool ok = counts[VERDICT_FAILED] == 0;

    if (doctor->json)
        printf("{\"ok\":%s,\"checks\":[%s]}\n", ok ? "true" : "false", buf_text(&doctor->findings));
    else
        printf("\n%zu ok, %zu warning%s, %zu failed\n", counts[VERDICT_OK], counts[VERDICT_WARNING],
               counts[VERDICT_WARNING] == 1 ? "" : "s", counts[VERDICT_FAILED]);
    free(doctor->subject);
    buf_free(&doctor->findings);
    return ok ? CLI_OK : CLI_FAILED;
}
