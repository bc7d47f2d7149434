/* `glob` */
#include "guest/files/findings.h"

static bool leads_to_file(const struct workspace *workspace, const char *path)
{
    struct error ignored;
    AUTO_PLACE(place);

    return workspace_find(workspace, path, WORKSPACE_MUST_EXIST, &place, &ignored) &&
           S_ISREG(place.status.st_mode);
}

static enum glob_verdict add_match(void *context, const struct glob_match *match, UNUSED struct error *err)
{
    struct findings *findings = context;
    const char *path = findings_path(findings, match);

    if (!match->is_link || leads_to_file(&findings->task->workspace, path))
        findings_add_path(findings, path);
    return findings->truncated ? GLOB_ENOUGH : GLOB_GO_ON;
}

/* The directories that a pattern spells out are a path like any other: they may be absolute, or links. */
static size_t measure_plain_part(const char *pattern)
{
    size_t size = strcspn(pattern, "*?[{\\");

    while (size > 0 && pattern[size - 1] != '/')
        size--;
    return size;
}

bool task_glob(struct task *task, struct error *err)
{
    const char *pattern = task_text(task, FILE_INCLUDE);
    size_t plain = measure_plain_part(pattern);
    AUTO_FINDINGS(findings, task);

    if (!task_may_linger(task) || !findings_begin(&findings, task_text(task, FILE_PATH), err))
        return false;

    AUTO_FREE char *below = pattern[0] == '/'
                                ? mem_format("%.*s", (int)plain, pattern)
                                : mem_format("%s/%.*s", buf_text(&findings.place.path), (int)plain, pattern);
    struct glob glob = {.pattern = pattern + plain,
                        .hidden = task->order.options.hidden,
                        .found = add_match,
                        .context = &findings};

    if (!S_ISDIR(findings.place.status.st_mode))
        return error_set(err, ERROR_TOOL_ERROR, "`path` must be a directory");
    place_free(&findings.place);

    /* Directories of the pattern that are not there hold no match. */
    if (workspace_find(&task->workspace, below, WORKSPACE_MUST_EXIST, &findings.place, err)
            ? !findings_walk(&findings, glob, err)
            : err->kind == ERROR_FORBIDDEN)
        return false;
    findings_end(&findings);
    return true;
}
