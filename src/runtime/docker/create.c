#include "runtime/docker/create.h"

#include "base/json.h"
#include "runtime/docker/shortcut.h"
#include "runtime/docker/upload.h"
#include "runtime/guest_options.h"
#include "runtime/mounts.h"

/* Podman looks for detach keys in an exec's input, which is binary, and takes "none" for its default. */
#define UNLIKELY_KEYS "ctrl-^,q,ctrl-_,Z,ctrl-],7,ctrl-^,x,ctrl-_,J,ctrl-],0,ctrl-^,k,ctrl-_,W"

#define NANO_CPUS_PER_CORE INT64_C(1000000000)

static void open_object(struct buf *out, const char *name)
{
    json_put_raw(out, name, SLICE("{"));
}

static void close_object(struct buf *out)
{
    buf_append_byte(out, '}');
}

/* Nothing that the image would run does: an entry point also displaces its command. */
static void put_entry_point(struct buf *out, const struct strlist *argv, const char *user)
{
    json_put_list(out, "Entrypoint", argv);
    json_put_raw(out, "Healthcheck", SLICE("{\"Test\":[\"NONE\"]}"));
    json_put_text(out, "User", user);
    json_put_text(out, "WorkingDir", "/");
}

static void put_process(struct buf *out, const struct create_request *request, const struct mounts *mounts)
{
    const struct spec *spec = request->spec;
    AUTO_STRLIST struct strlist argv = {0};

    strlist_add(&argv, UPLOAD_DIRECTORY "/" UPLOAD_GUEST);
    guest_options_add_for_container(&argv, spec, mounts);
    if (request->shortcut)
        strlist_add(&argv, "--socket=" SHORTCUT_MOUNT);
    put_entry_point(out, &argv, spec->user);

    /* The guest ignores every other signal, which would hold up an engine that is stopping. */
    json_put_text(out, "StopSignal", "SIGKILL");

    /* When the attach closes, so does the guest's input. It exits, and AutoRemove does the rest. */
    json_put_flag(out, "OpenStdin", true);
    json_put_flag(out, "StdinOnce", true);
    json_put_flag(out, "AttachStdin", true);
    json_put_flag(out, "AttachStdout", true);
    json_put_flag(out, "AttachStderr", true);
}

/* Ours come last, because the last of two equal names wins. */
static void put_labels(struct buf *out, const struct create_request *request)
{
    open_object(out, "Labels");
    json_put_assignments(out, &request->spec->labels);
    json_put_text(out, LABEL_MANAGED, "true");
    json_put_text(out, LABEL_WORKER, request->worker);
    json_put_text(out, LABEL_RULE, request->rule);
    close_object(out);
}

static void put_limits(struct buf *out, const struct create_request *request)
{
    const struct spec *spec = request->spec;

    json_put_number(out, "Memory", spec->memory_bytes);
    json_put_number(out, "MemorySwap", spec->memory_bytes); /* memory and swap together */
    json_put_number(out, "PidsLimit", spec->pids_limit);

    /* The engine refuses more than it has, which would be no limit anyway. */
    json_put_number(out, "NanoCpus", MIN(spec->nano_cpus, request->cores * NANO_CPUS_PER_CORE));
}

static void put_mounts(struct buf *out, const struct spec *spec, const struct mounts *mounts)
{
    json_put_flag(out, "ReadonlyRootfs", spec->read_only);
    json_put_list(out, "Binds", &spec->volumes);
    open_object(out, "Tmpfs");
    for (size_t i = 0; i < mounts->tmpfs_targets.count; i++)
        json_put_pair(out, slice_of(mounts->tmpfs_targets.items[i]),
                      slice_of(mounts->tmpfs_options.items[i]));
    close_object(out);
}

static void put_read_only_bind(struct buf *out, const char *source, const char *target)
{
    json_comma(out);
    buf_append_text(out, "{\"Type\":\"bind\",\"ReadOnly\":true");
    json_put_text(out, "Source", source);
    json_put_text(out, "Target", target);
    close_object(out);
}

static void put_depot(struct buf *out, const char *directory)
{
    AUTO_FREE char *hosts = mem_format("%s/" UPLOAD_HOSTS, directory);

    put_read_only_bind(out, directory, UPLOAD_DIRECTORY);
    put_read_only_bind(out, hosts, "/etc/" UPLOAD_HOSTS);
}

/* The engine fills it from the image, and removes it with the container. When it does not, the label lets the
 * sweep find it. */
static void put_anonymous_volume(struct buf *out, const char *target)
{
    json_comma(out);
    buf_append_text(out,
                    "{\"Type\":\"volume\",\"VolumeOptions\":{\"Labels\":{\"" LABEL_MANAGED "\":\"true\"}}");
    json_put_text(out, "Target", target);
    close_object(out);
}

static void put_own_mounts(struct buf *out, const struct create_request *request)
{
    json_put_raw(out, "Mounts", SLICE("["));
    if (request->depot)
        put_depot(out, request->depot);
    if (request->shortcut)
        put_read_only_bind(out, request->shortcut, SHORTCUT_MOUNT);
    if (request->hosts)
        put_read_only_bind(out, request->hosts, "/etc/" UPLOAD_HOSTS);
    if (upload_kind_for(request->spec) == UPLOAD_TO_VOLUME)
        put_anonymous_volume(out, UPLOAD_DIRECTORY);
    if (mounts_need_workspace(request->spec))
        put_anonymous_volume(out, request->spec->workdir);
    buf_append_byte(out, ']');
}

static bool has_own_network_namespace(const struct spec *spec)
{
    return strcmp(spec->network_mode, "host") != 0 && !strchr(spec->network_mode, ':');
}

static void put_network(struct buf *out, const struct spec *spec)
{
    json_put_text(out, "NetworkMode", spec->network_mode);
    if (spec_is_offline(spec))
        json_put_raw(out, "ExtraHosts", SLICE("[\"" ISOLATED_HOSTNAME ":" ISOLATED_ADDRESS "\"]"));

    /* A socket in TIME_WAIT would outlast the wipe, and keep the next call from its port. */
    if (spec->mode == MODE_CLEAN && has_own_network_namespace(spec))
        json_put_raw(out, "Sysctls", SLICE("{\"net.ipv4.tcp_max_tw_buckets\":\"0\"}"));
}

static bool wants_gpus(const struct spec *spec)
{
    return spec->gpus.count != 0 || spec->gpus.ids.count > 0;
}

/* With no driver named, the engine picks one that has the capability. */
static void put_gpus(struct buf *out, const struct gpus *gpus)
{
    json_put_raw(out, "DeviceRequests", SLICE("[{"));
    json_put_number(out, "Count", gpus->count);
    json_put_list(out, "DeviceIDs", &gpus->ids);
    json_put_raw(out, "Capabilities", SLICE("[[\"gpu\"]]"));
    buf_append_text(out, "}]");
}

static void put_host_config(struct buf *out, const struct create_request *request,
                            const struct mounts *mounts)
{
    const struct spec *spec = request->spec;

    open_object(out, "HostConfig");
    json_put_flag(out, "AutoRemove", true);
    json_put_flag(out, "Init", false);
    json_put_text(out, "IpcMode", "private");

    /* Any other driver would copy every payload to disk. */
    json_put_raw(out, "LogConfig", SLICE("{\"Type\":\"none\"}"));
    json_put_list(out, "CapDrop", &spec->cap_drop);
    json_put_list(out, "SecurityOpt", &spec->security_opt);
    json_put_text(out, "Runtime", spec->runtime);
    if (wants_gpus(spec))
        put_gpus(out, &spec->gpus);
    put_limits(out, request);
    put_mounts(out, spec, mounts);
    put_own_mounts(out, request);
    put_network(out, spec);
    close_object(out);
}

void create_write_body(struct buf *out, const struct create_request *request)
{
    const struct spec *spec = request->spec;
    enum upload_kind upload = upload_kind_for(spec);
    CLEANUP(mounts_free) struct mounts mounts;

    mounts_plan(&mounts, spec, request->image_has_work, request->is_podman);
    buf_append_byte(out, '{');
    json_put_text(out, "Image", spec->image);
    put_process(out, request, &mounts);
    put_labels(out, request);
    if (spec_is_offline(spec))
        json_put_text(out, "Hostname", ISOLATED_HOSTNAME);

    /* The container still gets a network namespace and its loopback, in half the time. */
    json_put_flag(out, "NetworkDisabled", upload == UPLOAD_WITH_HOSTS || request->hosts);
    put_host_config(out, request, &mounts);
    close_object(out);
}

/* It is not removed by itself, for its exit status and its log are wanted. */
void create_write_helper(struct buf *out, const struct spec *spec, const char *client,
                         const struct strlist *argv)
{
    buf_append_byte(out, '{');
    json_put_text(out, "Image", spec->image);
    put_entry_point(out, argv, ROOT_USER);
    json_put_flag(out, "NetworkDisabled", true);
    json_put_raw(out, "Labels", SLICE("{\"" LABEL_MANAGED "\":\"true\"}"));
    open_object(out, "HostConfig");
    json_put_flag(out, "Init", false);
    json_put_text(out, "NetworkMode", "none");
    json_put_raw(out, "LogConfig", SLICE("{\"Type\":\"json-file\"}"));
    json_put_raw(out, "CapDrop", SLICE("[\"ALL\"]"));
    json_put_raw(out, "CapAdd", SLICE("[\"CHOWN\",\"DAC_OVERRIDE\"]"));
    json_put_list(out, "SecurityOpt", &spec->security_opt);
    json_put_list(out, "VolumesFrom", &(struct strlist){(char *[]){(char *)client}, 1});
    close_object(out);
    close_object(out);
}

void create_write_exec(struct buf *out, const struct exec_request *request)
{
    buf_append_byte(out, '{');
    json_put_list(out, "Cmd", request->argv);
    json_put_text(out, "User", request->user);
    json_put_text(out, "WorkingDir", "/");
    json_put_flag(out, "AttachStdin", request->has_input);
    json_put_text(out, "DetachKeys", UNLIKELY_KEYS);
    json_put_flag(out, "AttachStdout", true);
    json_put_flag(out, "AttachStderr", true);
    close_object(out);
}

bool create_accept_warning(const struct spec *spec, const char *warning, struct error *err)
{
    if (strstr(warning, "platform") && strstr(warning, "does not match"))
        return error_set(err, ERROR_IMAGE,
                         "the image `%s` is for another processor; use one built for the engine's host (%s)",
                         spec->image, warning);
    if (strstr(warning, "discarded"))
        return error_set(err, ERROR_SANDBOX,
                         "the engine's host cannot enforce a limit; enable its cgroup controller there, or "
                         "set the limit to 0 to run without it (%s)",
                         warning);
    return true;
}

/* Older and newer engines word these differently. */
void create_explain_refusal(const struct spec *spec, struct error *err)
{
    const char *said = err->message;

    if (spec->runtime && (strstr(said, "Unknown runtime") || strstr(said, "invalid runtime name")))
        error_set(
            err, err->kind,
            "the engine has no runtime `%s`; install it on the engine's host and add it to `runtimes` in "
            "daemon.json, or remove `runtime` (%s)",
            spec->runtime, said);
    else if (wants_gpus(spec) &&
             (strstr(said, "select device driver") || strstr(said, "discover GPU vendor")))
        error_set(
            err, err->kind,
            "the engine cannot provide a GPU; install the driver and the NVIDIA Container Toolkit on its "
            "host and restart it, or remove `gpu` (%s)",
            said);
    else if (wants_gpus(spec) && strstr(said, "nvidia-container-cli"))
        error_set(err, err->kind,
                  "NVIDIA's toolkit refused; check that `nvidia-smi -L` works on the engine's host and lists "
                  "what `gpu` asks for (%s)",
                  said);
}
