#include "runtime/k8s/status.h"

#include "base/json.h"
#include "runtime/k8s/api.h"
#include "runtime/k8s/manifest.h"

#include <signal.h>

enum {
    MAX_DETAIL_BYTES = 600
};

/* Sets `err` to `summary`, and the `reason` and `message` of a status or a condition. */
static enum pod_status fail(struct error *err, enum error_kind kind, const char *summary, struct slice state)
{
    AUTO_FREE char *reason = json_to_text(json_get(state, "reason"));
    AUTO_FREE char *message = json_to_text(json_get(state, "message"));
    int length = (int)MIN(strcspn(message ?: "", "\n"), MAX_DETAIL_BYTES);

    error_set(err, kind, "%s (%s%s%.*s)", summary, reason ?: "no reason given", length ? ": " : "", length,
              message ?: "");
    return POD_FAILED;
}

static bool reason_has(struct slice state, const char *word)
{
    AUTO_FREE char *reason = json_to_text(json_get(state, "reason"));

    return reason && strstr(reason, word);
}

static struct slice find(struct slice list, const char *key, const char *value)
{
    for (struct json_entry item = json_entries(list); json_next(&item);)
        if (json_string_is(json_get(item.value, key), value))
            return item.value;
    return (struct slice){0};
}

static enum pod_status read_exit(struct slice container, struct slice exit, bool has_guest, struct error *err)
{
    int64_t code = json_count(json_get(exit, "exitCode"));
    bool is_tool = json_string_is(json_get(container, "name"), CONTAINER_TOOL);
    AUTO_FREE char *summary = mem_format("the pod's container stopped with exit status %d", (int)code);

    /* The runtime says OOMKilled of any container in which a process ever was. */
    if (is_tool && code == 128 + SIGKILL && reason_has(exit, "OOMKilled")) {
        error_set(err, ERROR_OOM, "the pod ran out of memory");
        return POD_FAILED;
    }
    if (json_get(exit, "message").size > 0 && !(is_tool && has_guest))
        return fail(err, ERROR_SANDBOX, summary, exit);
    error_set(err, ERROR_SANDBOX, "%s", summary);
    return POD_STOPPED;
}

static enum pod_status read_container(struct slice container, bool has_guest, struct error *err)
{
    struct slice state = json_get(container, "state");
    struct slice waiting = json_get(state, "waiting");
    struct slice exit = json_get(state, "terminated");

    if (json_get(state, "running").size > 0)
        return POD_RUNNING;
    if (exit.size > 0)
        return read_exit(container, exit, has_guest, err);
    if (reason_has(waiting, "Image") || reason_has(waiting, "Registry") || reason_has(waiting, "Signature"))
        return fail(err, ERROR_IMAGE,
                    "the pod's node cannot get its image; check `image` and `image_pull_secrets`", waiting);
    if (reason_has(waiting, "Error"))
        return fail(err, ERROR_SANDBOX, "the pod's container cannot be started", waiting);
    return POD_PENDING;
}

static enum pod_status read_containers(struct slice status, bool has_guest, struct error *err)
{
    struct slice containers = json_get(status, "containerStatuses");

    for (struct json_entry init = json_entries(json_get(status, "initContainerStatuses")); json_next(&init);)
        if (!slice_equal(api_field(init.value, "state.terminated.exitCode"), SLICE("0")) &&
            read_container(init.value, has_guest, err) >= POD_STOPPED)
            return POD_FAILED;

    enum pod_status tool = read_container(find(containers, "name", CONTAINER_TOOL), has_guest, err);

    if (tool >= POD_STOPPED)
        return tool;

    enum pod_status link = read_container(find(containers, "name", CONTAINER_LINK), has_guest, err);

    /* When `link` stops `tool` follows, and may have more to say. */
    return link == POD_STOPPED && tool == POD_RUNNING ? POD_PENDING
           : link >= POD_STOPPED                      ? link
                                                      : MIN(tool, link);
}

enum pod_status status_read(struct slice pod, bool is_deleted, bool has_guest, struct error *err)
{
    struct slice status = json_get(pod, "status");
    struct slice conditions = json_get(status, "conditions");
    struct slice disruption = find(conditions, "type", "DisruptionTarget");
    struct slice scheduling = find(conditions, "type", "PodScheduled");
    bool is_ending = is_deleted || api_field(pod, "metadata.deletionTimestamp").size > 0;
    bool has_failed = json_string_is(json_get(status, "phase"), "Failed");

    if (json_string_is(json_get(disruption, "status"), "True") && (is_ending || has_failed))
        return fail(err, ERROR_SANDBOX, "the pod was evicted", disruption);
    if (has_failed && reason_has(status, "OutOf"))
        return fail(err, ERROR_NO_CAPACITY, "the pod's node had no room for it", status);
    if (has_failed && json_get(status, "reason").size > 0)
        return fail(err, ERROR_SANDBOX,
                    reason_has(status, "Evicted") ? "the pod was evicted" : "the pod failed", status);
    if (is_ending) {
        error_set(err, ERROR_SANDBOX, "the pod was deleted");
        return POD_FAILED;
    }
    if (json_string_is(json_get(scheduling, "status"), "False")) {
        fail(err, ERROR_NO_CAPACITY, "no node can take the pod; lower its `resources`, or add nodes",
             scheduling);
        return POD_UNSCHEDULABLE;
    }
    return read_containers(status, has_guest, err);
}
