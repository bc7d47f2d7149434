#include "guest/pattern.h"

#include "guest/lines.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum {
    MAX_STACK_BYTES = 8 * 1024 * 1024
};

struct pattern {
    pcre2_code *code;
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack;
    bool can_skim;
};

/* Distributions build PCRE2 with _FORTIFY_SOURCE, whose helper musl lacks. */
#ifndef __GLIBC__
void *checked_copy(void *to, const void *from, size_t size, size_t room) __asm__("__memcpy_chk");

void *checked_copy(void *to, const void *from, size_t size, size_t room)
{
    if (size > room)
        abort();
    return memcpy(to, from, size);
}
#endif

static bool contains(struct slice text, const char *part)
{
    return text.size > 0 && memmem(text.data, text.size, part, strlen(part));
}

/* One search through many lines is faster than one for each. It is of no use if the neighbouring lines could
 * hide a match, or if each attempt could run on through all of them. */
static bool can_skim(struct slice source)
{
    static const char *const obstacles[] = {"(?!", "(?<", "(?>", "(?(", "(?-", "(?^", "(?s",  "(*",
                                            "*+",  "++",  "?+",  "}+",  "[^",  "\\A", "\\z",  "\\Z",
                                            "\\G", "\\K", "\\D", "\\W", "\\P", "\\X", "\\S]", "\\S\\s"};

    for (size_t i = 0; i < ARRAY_SIZE(obstacles); i++)
        if (contains(source, obstacles[i]))
            return false;
    return true;
}

static bool fail(struct error *err, enum error_kind kind, int code)
{
    PCRE2_UCHAR reason[256];

    pcre2_get_error_message(code, reason, sizeof(reason));
    return error_set(err, kind, "%s", (const char *)reason);
}

static pcre2_code *compile(struct slice source, unsigned flags, struct error *err)
{
    uint32_t options = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF |
                       (flags & PATTERN_LITERAL ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE) |
                       (flags & PATTERN_IGNORE_CASE ? PCRE2_CASELESS : 0);
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    size_t offset;
    int problem;

    if (!context)
        abort();
    pcre2_set_newline(context, PCRE2_NEWLINE_ANYCRLF);

    pcre2_code *code = pcre2_compile((PCRE2_SPTR)(source.data ? source.data : ""), source.size, options,
                                     &problem, &offset, context);

    pcre2_compile_context_free(context);
    if (!code) {
        fail(err, ERROR_BAD_ENVELOPE, problem);
        error_wrap(err, "the regular expression is wrong at byte %zu", offset);
    }
    return code;
}

struct pattern *pattern_new(struct slice source, unsigned flags, struct error *err)
{
    pcre2_code *code = compile(source, flags, err);

    if (!code)
        return NULL;

    struct pattern *pattern = mem_alloc(sizeof(*pattern));

    *pattern = (struct pattern){
        .code = code,
        .match = pcre2_match_data_create(1, NULL),
        .context = pcre2_match_context_create(NULL),
        .stack = pcre2_jit_stack_create(1, MAX_STACK_BYTES, NULL),
        .can_skim = (flags & PATTERN_LITERAL) || can_skim(source),
    };
    if (!pattern->match || !pattern->context)
        abort();

    /* Where memory cannot be made executable this fails, and PCRE2 interprets the pattern. */
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    pcre2_jit_stack_assign(pattern->context, NULL, pattern->stack);
    pcre2_set_heap_limit(pattern->context, MAX_STACK_BYTES / 1024);
    return pattern;
}

void pattern_free(struct pattern *pattern)
{
    if (!pattern)
        return;
    pcre2_jit_stack_free(pattern->stack);
    pcre2_match_context_free(pattern->context);
    pcre2_match_data_free(pattern->match);
    pcre2_code_free(pattern->code);
    free(pattern);
}

static int search(struct pattern *pattern, struct slice text)
{
    return pcre2_match(pattern->code, (PCRE2_SPTR)text.data, text.size, 0, 0, pattern->match,
                       pattern->context);
}

bool pattern_find_line(struct pattern *pattern, struct slice text, struct slice *line, struct error *err)
{
    int status = pattern->can_skim && text.size > 0 ? search(pattern, text) : PCRE2_ERROR_MATCHLIMIT;

    if (status == PCRE2_ERROR_NOMATCH)
        text.size = 0;
    else if (status >= 0)
        text = slice_after(text,
                           lines_complete(slice_head(text, *pcre2_get_ovector_pointer(pattern->match))).size);
    for (; (*line = lines_first(text)).size > 0; text = slice_after(text, line->size)) {
        status = search(pattern, line_without_end(*line));
        if (status >= 0)
            return true;
        if (status != PCRE2_ERROR_NOMATCH) {
            fail(err, ERROR_TOOL_ERROR, status);
            return error_wrap(err, "the regular expression backtracks too much; nest fewer repeats");
        }
    }
    return true;
}
