#include "runtime/k8s/manifest.h"

#include "base/json.h"
#include "guest/binary.h"
#include "guest/usher/usher.h"
#include "runtime/guest_options.h"

#include <ctype.h>
#include <inttypes.h>

#define VOLUME_USHER "usher"
#define VOLUME_GUEST "guest"
#define VOLUME_WORKSPACE "workspace"

/* The volume's top is root's, so the workspace is a directory in it that the user has made. */
#define WORKSPACE_VOLUME_PATH "/.toolq/workspace"
#define WORKSPACE_SUBPATH "own"

#if defined(__x86_64__)
#define ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define ARCHITECTURE "arm64"
#else
#define ARCHITECTURE NULL
#endif

enum {
    MAX_LABEL_BYTES = 63,
    NANO_CPUS_PER_MILLI = 1000000,
};

static void end_object(struct buf *out)
{
    buf_append_byte(out, '}');
}

static void end_array(struct buf *out)
{
    buf_append_byte(out, ']');
}

/* A label's value is short, and of few characters. The annotation of the same name has the text as it is. */
static void put_label(struct buf *out, const char *name, const char *text)
{
    struct slice rest = slice_of(text);
    char value[MAX_LABEL_BYTES];
    size_t size = 0;

    for (size_t i = 0; i < rest.size && size < sizeof(value); i++) {
        bool is_plain = isalnum((unsigned char)text[i]);

        if (is_plain || size > 0)
            value[size++] = (char)(is_plain || strchr("-.", text[i]) ? text[i] : '_');
    }
    while (size > 0 && !isalnum((unsigned char)value[size - 1]))
        size--;
    json_put_pair(out, slice_of(name), (struct slice){value, size});
}

void manifest_write_labels(struct buf *out, const struct ownership *ownership, const struct spec *spec,
                           const char *rule)
{
    buf_append_byte(out, '{');
    json_put_text(out, LABEL_MANAGED, "true");
    json_put_text(out, LABEL_OWNER, ownership->owner);
    put_label(out, LABEL_WORKER, ownership->worker);
    if (rule)
        put_label(out, LABEL_RULE, rule);
    if (spec) {
        json_put_text(out, LABEL_NETWORK, spec->network_mode);
        json_put_assignments(out, &spec->labels);
    }
    end_object(out);
}

static void put_metadata(struct buf *out, const struct ownership *ownership, const char *name,
                         const struct spec *spec, const char *rule)
{
    json_open(out, "metadata", '{');
    json_put_text(out, "name", name);
    json_key(out, "labels");
    manifest_write_labels(out, ownership, spec, rule);
    json_open(out, "annotations", '{');
    json_put_text(out, LABEL_WORKER, ownership->worker);
    json_put_text(out, LABEL_RULE, rule);
    end_object(out);
    if (ownership->lease_uid) {
        json_put_raw(out, "ownerReferences", SLICE("[{\"apiVersion\":\"batch/v1\",\"kind\":\"Job\""));
        json_put_text(out, "name", ownership->lease);
        json_put_text(out, "uid", ownership->lease_uid);
        buf_append_text(out, "}]");
    }
    end_object(out);
}

/* Kubernetes expands $(NAME) in a command, and takes $$ for $. */
static void put_command(struct buf *out, const char *part, const struct strlist *words)
{
    json_put_raw(out, "command", SLICE("[\"" USHER_PATH "\","));
    json_quote(out, slice_of(part));
    for (size_t i = 0; i < words->count; i++) {
        AUTO_BUF struct buf word = {0};

        for (const char *at = words->items[i]; *at; at++)
            buf_append(&word, *at == '$' ? SLICE("$$") : (struct slice){at, 1});
        json_comma(out);
        json_quote(out, buf_slice(&word));
    }
    end_array(out);
}

static void put_mount(struct buf *out, const char *volume, struct slice path, bool is_writable,
                      const char *subpath)
{
    json_open(out, NULL, '{');
    json_put_text(out, "name", volume);
    json_put_pair(out, SLICE("mountPath"), path);
    json_put_flag(out, "readOnly", !is_writable);
    json_put_text(out, "subPath", subpath);
    end_object(out);
}

/* Leaves the container and its `volumeMounts` open. */
static void begin_container(struct buf *out, const char *name, const struct spec *spec, bool read_only)
{
    static const char *const pull_policies[] = {
        [PULL_MISSING] = "IfNotPresent", [PULL_ALWAYS] = "Always", [PULL_NEVER] = "Never"};

    json_open(out, NULL, '{');
    json_put_text(out, "name", name);
    json_put_text(out, "image", spec->image);
    json_put_text(out, "imagePullPolicy", pull_policies[spec->pull_policy]);
    json_put_text(out, "workingDir", "/");
    json_put_text(out, "terminationMessagePolicy", "FallbackToLogsOnError");
    json_put_raw(out, "securityContext",
                 SLICE("{\"allowPrivilegeEscalation\":false,\"capabilities\":{\"drop\":[\"ALL\"]}"));
    json_put_flag(out, "readOnlyRootFilesystem", read_only);
    end_object(out);
    json_open(out, "volumeMounts", '[');
    put_mount(out, VOLUME_USHER, SLICE(USHER_DIRECTORY), false, NULL);
}

/* Enough for the container runtime to start a process quickly. The usher itself needs next to nothing. */
static void end_helper(struct buf *out, const char *part, const struct strlist *words)
{
    end_array(out);
    put_command(out, part, words);
    json_put_raw(out, "resources",
                 SLICE("{\"requests\":{\"cpu\":\"10m\",\"memory\":\"16Mi\"},"
                       "\"limits\":{\"cpu\":\"500m\",\"memory\":\"64Mi\"}}"));
    end_object(out);
}

static void put_furnisher(struct buf *out, const struct spec *spec)
{
    char *words[] = {spec->workdir, WORKSPACE_VOLUME_PATH "/" WORKSPACE_SUBPATH};

    json_open(out, "initContainers", '[');
    begin_container(out, "furnish", spec, true);
    put_mount(out, VOLUME_WORKSPACE, SLICE(WORKSPACE_VOLUME_PATH), true, NULL);
    end_helper(out, USHER_FURNISH, &(struct strlist){words, ARRAY_SIZE(words)});
    end_array(out);
}

static void put_link(struct buf *out, const struct spec *spec)
{
    begin_container(out, CONTAINER_LINK, spec, true);
    put_mount(out, VOLUME_GUEST, SLICE(USHER_GUEST_DIRECTORY), true, NULL);
    end_helper(out, USHER_HOLD, &(struct strlist){0});
}

static void put_amount(struct buf *out, const char *name, int64_t amount, const char *unit)
{
    AUTO_FREE char *quantity = mem_format("%" PRId64 "%s", amount, unit);

    if (amount > 0)
        json_put_text(out, name, quantity);
}

static void put_resources(struct buf *out, const struct spec *spec)
{
    json_open(out, "resources", '{');
    json_open(out, "requests", '{');
    json_put_assignments(out, &spec->pod.resources.requests);
    end_object(out);
    json_open(out, "limits", '{');
    put_amount(out, "memory", spec->memory_bytes, "");
    put_amount(out, "cpu", (spec->nano_cpus + NANO_CPUS_PER_MILLI - 1) / NANO_CPUS_PER_MILLI, "m");
    put_amount(out, "nvidia.com/gpu", spec->gpus.count, "");
    json_put_assignments(out, &spec->pod.resources.limits);
    end_object(out);
    end_object(out);
}

static char *numbered(const char *kind, size_t index)
{
    return mem_format("%s-%zu", kind, index);
}

static void put_tool(struct buf *out, const struct spec *spec, const struct mounts *mounts)
{
    AUTO_STRLIST struct strlist options = {0};

    begin_container(out, CONTAINER_TOOL, spec, spec->read_only);
    put_mount(out, VOLUME_GUEST, SLICE(USHER_GUEST_DIRECTORY), false, NULL);
    if (mounts_need_workspace(spec))
        put_mount(out, VOLUME_WORKSPACE, slice_of(spec->workdir), true, WORKSPACE_SUBPATH);
    for (size_t i = 0; i < mounts->tmpfs_targets.count; i++) {
        AUTO_FREE char *name = numbered("tmpfs", i);

        put_mount(out, name, slice_of(mounts->tmpfs_targets.items[i]), true, NULL);
    }
    for (size_t i = 0; i < spec->volumes.count; i++) {
        AUTO_FREE char *name = numbered("claim", i);
        const char *volume = spec->volumes.items[i];

        put_mount(out, name, volume_target(volume), volume_is_writable(volume), NULL);
    }
    end_array(out);
    guest_options_add_for_container(&options, spec, mounts);
    if (spec->mode == MODE_CLEAN)
        strlist_add(&options, "--time-wait");
    put_command(out, USHER_AWAIT, &options);
    put_resources(out, spec);
    end_object(out);
}

/* Leaves the volume and its source open. */
static void begin_volume(struct buf *out, const char *name, const char *source)
{
    json_open(out, NULL, '{');
    json_put_text(out, "name", name);
    json_open(out, source, '{');
}

static void end_volume(struct buf *out)
{
    buf_append_text(out, "}}");
}

static void put_memory_volume(struct buf *out, const char *name, int64_t bytes)
{
    begin_volume(out, name, "emptyDir");
    json_put_text(out, "medium", "Memory");
    put_amount(out, "sizeLimit", bytes, "");
    end_volume(out);
}

static void put_volumes(struct buf *out, const char *lease, const struct spec *spec,
                        const struct mounts *mounts)
{
    json_open(out, "volumes", '[');
    begin_volume(out, VOLUME_USHER, "configMap");
    json_put_text(out, "name", lease);
    json_put_number(out, "defaultMode", 0555);
    end_volume(out);
    put_memory_volume(out, VOLUME_GUEST, 0);
    if (mounts_need_workspace(spec)) {
        begin_volume(out, VOLUME_WORKSPACE, "emptyDir");
        end_volume(out);
    }
    for (size_t i = 0; i < mounts->tmpfs_targets.count; i++) {
        AUTO_FREE char *name = numbered("tmpfs", i);

        put_memory_volume(out, name, tmpfs_size(mounts->tmpfs_options.items[i]));
    }
    for (size_t i = 0; i < spec->volumes.count; i++) {
        AUTO_FREE char *name = numbered("claim", i);
        const char *volume = spec->volumes.items[i];

        begin_volume(out, name, "persistentVolumeClaim");
        json_put_pair(out, SLICE("claimName"), (struct slice){volume, strcspn(volume, ":")});
        end_volume(out);
    }
    end_array(out);
}

static void put_identity(struct buf *out, const struct spec *spec)
{
    char *rest;
    long user = strtol(spec->user, &rest, 10);
    long group = *rest && rest[1] ? strtol(rest + 1, NULL, 10) : -1;

    json_put_raw(out, "securityContext",
                 SLICE("{\"runAsNonRoot\":true,\"seccompProfile\":{\"type\":\"RuntimeDefault\"}"));
    json_put_number(out, "runAsUser", user);
    if (group >= 0)
        json_put_number(out, "runAsGroup", group);
    if (group >= 0 && spec->volumes.count > 0) {
        json_put_number(out, "fsGroup", group);
        json_put_text(out, "fsGroupChangePolicy", "OnRootMismatch");
    }
    end_object(out);
    json_put_text(out, "serviceAccountName", spec->pod.service_account);
    json_put_flag(out, "automountServiceAccountToken", spec->pod.mounts_token);
    json_open(out, "imagePullSecrets", '[');
    for (size_t i = 0; i < spec->pod.image_pull_secrets.count; i++) {
        json_open(out, NULL, '{');
        json_put_text(out, "name", spec->pod.image_pull_secrets.items[i]);
        end_object(out);
    }
    end_array(out);
}

/* The guest is built for the worker's kind of processor. */
static void put_placement(struct buf *out, const struct spec *spec)
{
    json_open(out, "nodeSelector", '{');
    json_put_assignments(out, &spec->pod.node_selector);
    json_put_text(out, "kubernetes.io/os", "linux");
    json_put_text(out, "kubernetes.io/arch", ARCHITECTURE);
    end_object(out);
    json_put_raw(out, "tolerations", slice_of(spec->pod.tolerations ?: "[]"));
    json_put_text(out, "runtimeClassName", spec->runtime);
}

static void put_pod_spec(struct buf *out, const char *lease, const struct spec *spec)
{
    CLEANUP(mounts_free) struct mounts mounts;

    /* What the image has cannot be asked, so the work directory stays clear of it. */
    mounts_plan(&mounts, spec, true, false);
    json_open(out, "spec", '{');
    json_put_text(out, "restartPolicy", "Never");
    json_put_number(out, "terminationGracePeriodSeconds", 0);
    json_put_flag(out, "enableServiceLinks", false);

    /* So that looking a name up fails soon. */
    if (spec_is_offline(spec))
        json_put_raw(out, "dnsConfig",
                     SLICE("{\"options\":[{\"name\":\"timeout\",\"value\":\"1\"},"
                           "{\"name\":\"attempts\",\"value\":\"1\"},{\"name\":\"ndots\",\"value\":\"1\"}]}"));
    put_identity(out, spec);
    put_placement(out, spec);
    put_volumes(out, lease, spec, &mounts);
    if (mounts_need_workspace(spec))
        put_furnisher(out, spec);
    json_open(out, "containers", '[');
    put_tool(out, spec, &mounts);
    put_link(out, spec);
    end_array(out);
    end_object(out);
}

void manifest_write_pod(struct buf *out, const struct ownership *ownership, const char *name,
                        const struct spec *spec, const char *rule)
{
    buf_append_text(out, "{\"apiVersion\":\"v1\",\"kind\":\"Pod\"");
    put_metadata(out, ownership, name, spec, rule);
    put_pod_spec(out, ownership->lease, spec);
    end_object(out);
}

/* The template is never used, but must pass whatever policies the cluster has for pods. */
void manifest_write_lease(struct buf *out, const struct ownership *ownership, const struct spec *spec,
                          int64_t seconds)
{
    buf_append_text(out, "{\"apiVersion\":\"batch/v1\",\"kind\":\"Job\"");
    put_metadata(out, ownership, ownership->lease, NULL, NULL);
    json_put_raw(out, "spec", SLICE("{\"parallelism\":0,\"ttlSecondsAfterFinished\":0"));
    json_put_number(out, "activeDeadlineSeconds", seconds);
    json_open(out, "template", '{');
    put_pod_spec(out, ownership->lease, spec);
    buf_append_text(out, "}}}");
}

void manifest_write_usher(struct buf *out, const struct ownership *ownership)
{
    buf_append_text(out, "{\"apiVersion\":\"v1\",\"kind\":\"ConfigMap\",\"immutable\":true");
    put_metadata(out, ownership, ownership->lease, NULL, NULL);
    json_put_raw(out, "binaryData", SLICE("{\"" USHER_NAME "\":\""));
    base64_encode(out, usher_binary());
    buf_append_text(out, "\"}}");
}
