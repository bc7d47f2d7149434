#include "guest/files/findings.h"

#include "base/json.h"
#include "guest/fs.h"

void findings_free(struct findings *findings)
{
    place_free(&findings->place);
    buf_free(&findings->path);
}

bool findings_begin(struct findings *findings, const char *path, struct error *err)
{
    json_put_raw(&findings->task->result, "matches", SLICE("["));
    return workspace_find(&findings->task->workspace, path, WORKSPACE_MUST_EXIST, &findings->place, err);
}

bool findings_walk(struct findings *findings, struct glob glob, struct error *err)
{
    const char *exclude = task_text(findings->task, FILE_EXCLUDE);
    AUTO_CLOSE int root = fs_open_directory(findings->place.directory, findings->place.name);

    if (root < 0)
        return place_fail(&findings->place, "search", err);
    if (strchr(exclude, '/'))
        return error_set(err, ERROR_BAD_ENVELOPE,
                         "`exclude` is for names, as in {build,*.o}: drop the slash");
    glob.exclude = *exclude ? exclude : NULL;
    return glob_search(root, &glob, err);
}

const char *findings_path(struct findings *findings, const struct glob_match *match)
{
    buf_clear(&findings->path);
    buf_append(&findings->path, buf_slice(&findings->place.path));
    if (match) {
        buf_append_byte(&findings->path, '/');
        buf_append_text(&findings->path, match->path);
    }
    return buf_text(&findings->path);
}

bool findings_have_room(struct findings *findings)
{
    findings->truncated |= findings->task->result.size > findings->task->order.options.max_bytes;
    return !findings->truncated;
}

bool findings_admit(struct findings *findings)
{
    findings->truncated |= findings->count++ >= findings->task->order.options.limit;
    return findings_have_room(findings);
}

void findings_add_path(struct findings *findings, const char *path)
{
    if (!findings_admit(findings))
        return;
    json_comma(&findings->task->result);
    json_quote(&findings->task->result, slice_of(path));
}

void findings_end(struct findings *findings)
{
    buf_append_byte(&findings->task->result, ']');
    json_put_raw(&findings->task->result, "truncated", findings->truncated ? SLICE("true") : SLICE("false"));
}
