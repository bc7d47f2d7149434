#include "config/reader.h"
#include "config/spec_pod.h"
#include "config/spec_settle.h"
#include "config/spec_types.h"

static const struct choice executors[] = {{"docker", EXECUTOR_DOCKER},
                                          {"k8s", EXECUTOR_K8S},
                                          {"local", EXECUTOR_LOCAL},
                                          {"qworker", EXECUTOR_QWORKER},
                                          {0}};
static const struct choice modes[] = {
    {"warm", MODE_WARM}, {"clean", MODE_CLEAN}, {"ephemeral", MODE_EPHEMERAL}, {0}};
static const struct choice pull_policies[] = {
    {"missing", PULL_MISSING},
    {"always", PULL_ALWAYS},
    {"never", PULL_NEVER},
    {"IfNotPresent", PULL_MISSING},
    {"if_not_present", PULL_MISSING},
    {"if-not-present", PULL_MISSING},
    {0},
};
static const struct choice package_managers[] = {
    {"auto", PACKAGE_MANAGER_AUTO}, {"pip", PACKAGE_MANAGER_PIP}, {"npm", PACKAGE_MANAGER_NPM}, {0}};

enum place {
    ON_HOST = 1 << 0,
    IN_BORROWED = 1 << 1, /* the container that `container_id` names */
    IN_DOCKER = 1 << 2,
    IN_POD = 1 << 3,
};

#define ROW(key, kind, field, where) SETTING(struct spec, key, kind, field), .places = (where)
#define OPTION(key, kind, field) ROW(key, kind, field, ON_HOST | IN_BORROWED | IN_DOCKER | IN_POD)
#define ANY_CONTAINER(key, kind, field) ROW(key, kind, field, IN_BORROWED | IN_DOCKER | IN_POD)
#define CONTAINER(key, kind, field) ROW(key, kind, field, IN_DOCKER | IN_POD)
#define ENGINE(key, kind, field) ROW(key, kind, field, IN_BORROWED | IN_DOCKER)
#define DOCKER(key, kind, field) ROW(key, kind, field, IN_DOCKER)
#define POD(key, kind, field) ROW(key, kind, pod.field, IN_POD)
#define LIMIT(low, high) .lowest = (low), .highest = (high), .zero_is_unlimited = true

static const struct setting executor_setting = {OPTION("name", choice, executor), .choices = executors};

static const struct setting option_table[] = {
    {ENGINE("container_id", container, container_id)}, /* first, for it decides which others apply */
    {CONTAINER("image", image, image), .fallback = "\"python:3.12-slim\"", .variable = "DOCKER_TOOL_IMAGE",
     .pod_variable = "K8S_TOOL_IMAGE"},
    {DOCKER("base_image", image, recipe.base_image)},
    {DOCKER("system_packages", packages, recipe.system_packages)},
    {DOCKER("language_packages", packages, recipe.language_packages)},
    {DOCKER("package_manager", choice, recipe.package_manager), .choices = package_managers},
    {CONTAINER("pull_policy", choice, pull_policy), .fallback = "\"missing\"", .choices = pull_policies},
    {ENGINE("docker_host", docker_host, docker_host), .variable = "DOCKER_HOST"},
    {OPTION("mode", choice, mode), .fallback = "\"clean\"", .variable = "DOCKER_EXECUTOR_MODE",
     .choices = modes},
    {CONTAINER("network_mode", text, network_mode), .fallback = "\"none\"",
     .variable = "DOCKER_NETWORK_MODE"},
    {CONTAINER("mem_limit", bytes, memory_bytes), .fallback = "\"512m\"", LIMIT(6 << 20, 1e15)},
    {CONTAINER("nano_cpus", integer, nano_cpus), .fallback = "500000000", LIMIT(1e7, 1e13)},
    {DOCKER("pids_limit", integer, pids_limit), .fallback = "256", LIMIT(1, 4 << 20)},
    {ANY_CONTAINER("user", user, user), .fallback = "\"1000:1000\""},
    {DOCKER("cap_drop", list, cap_drop), .fallback = "[\"ALL\"]"},
    {DOCKER("security_opt", list, security_opt), .fallback = "[\"no-new-privileges\"]"},
    {CONTAINER("read_only", boolean, read_only)},
    {CONTAINER("volumes", volumes, volumes)},
    {CONTAINER("tmpfs", tmpfs, tmpfs)},
    {CONTAINER("labels", labels, labels)},
    {CONTAINER("runtime", text, runtime)},
    {CONTAINER("gpu", gpus, gpus), .highest = 1024},
    {OPTION("env", env, env)},
    {OPTION("shell", shell, shell), .fallback = "[\"/bin/sh\", \"-c\"]"},
    {OPTION("worker_command", command, worker_command)},
    {OPTION("preload", modules, preload)},
    {OPTION("idle_ttl_seconds", seconds, idle_ttl_seconds), .fallback = "300",
     .variable = "DOCKER_IDLE_TTL_SECONDS", .highest = MAX_SECONDS},
    {OPTION("max_containers", integer, max_containers), LIMIT(1, MAX_COUNT)},
    {OPTION("spares", integer, spares), .fallback = "2", .highest = MAX_COUNT},
    {OPTION("calls_per_container", integer, calls_per_container), .fallback = "8", .lowest = 1,
     .highest = 1024},
    {OPTION("max_output_bytes", bytes, max_output_bytes), .fallback = "\"1m\"", .lowest = 1,
     .highest = MAX_MESSAGE_BYTES},
    {ANY_CONTAINER("workdir", workdir, workdir)},
    {OPTION("session_ttl_seconds", seconds, session_ttl_seconds), .fallback = "3600", .highest = MAX_SECONDS},
    {POD("namespace", object_name, namespace), .pod_variable = "K8S_NAMESPACE"},
    {POD("kubeconfig_path", text, kubeconfig_path), .pod_variable = "K8S_KUBECONFIG_PATH"},
    {POD("resources", resources, resources)},
    {POD("image_pull_secrets", list, image_pull_secrets)},
    {POD("service_account", object_name, service_account)},
    {POD("service_account_token", boolean, mounts_token)},
    {POD("node_selector", pairs, node_selector)},
    {POD("tolerations", tolerations, tolerations)},
    {POD("schedule_timeout_seconds", seconds, schedule_timeout_seconds), .fallback = "60",
     .highest = MAX_SECONDS},
    {POD("start_timeout_seconds", seconds, start_timeout_seconds), .fallback = "600", .lowest = 1,
     .highest = MAX_SECONDS},
    {POD("pod_lease_seconds", seconds, lease_seconds), .fallback = "120", .lowest = 4,
     .highest = MAX_SECONDS},

    /* ai-parrot's. A pod is deleted as soon as it is done with, and no log is read. */
    {.name = "ttl_seconds_after_finished", .places = IN_POD},
    {.name = "log_poll_interval_seconds", .places = IN_POD},
    {0},
};

const char *executor_name(enum executor executor)
{
    return choice_name(executors, executor);
}

const char *mode_name(enum mode mode)
{
    return choice_name(modes, mode);
}

bool spec_has_option(const char *name)
{
    return settings_find(option_table, name) || remote_has_option(name);
}

bool spec_check_defaults(const struct node *defaults, struct error *err)
{
    struct spec scratch = {0};
    bool ok = settings_read(option_table, defaults, &scratch, err) && options_check_one_image(defaults, err);

    settings_release(option_table, &scratch);
    return ok;
}

static bool read_executor(struct spec *spec, const struct node *name, struct error *err)
{
    if (!node_expect(name, JSON_STRING, err))
        return false;
    if (strcmp(name->text, "docker-sandbox") == 0)
        return node_fail(name, err, "is `docker-sandbox`, a name reserved for later use: use `docker`");
    return setting_read(&executor_setting, name, spec, err);
}

static enum place place_of(const struct spec *spec)
{
    if (spec->executor == EXECUTOR_DOCKER)
        return spec->container_id ? IN_BORROWED : IN_DOCKER;
    return spec->executor == EXECUTOR_K8S ? IN_POD : ON_HOST;
}

static bool applies(const struct spec *spec, const struct setting *option)
{
    return option->places & place_of(spec);
}

static const char *why_it_does_not_apply(const struct spec *spec, const struct setting *option)
{
    if (option->places == IN_POD)
        return "is only for `k8s`: remove it";
    if (place_of(spec) == IN_POD)
        return "is only for `docker`, and a pod cannot be given it: remove it";
    if (place_of(spec) == ON_HOST)
        return "needs a container, which `local` has not: remove it, or use `docker`";
    return "cannot be changed in the running container that `container_id` names: set it where that is "
           "started";
}

static bool read_option(struct spec *spec, const struct setting *option, const struct node *options,
                        const struct inheritance *inherited, struct error *err)
{
    if (!applies(spec, option))
        return options_may_override(options, option->name, why_it_does_not_apply(spec, option), err);

    const struct node *given = options_find(options, inherited, option->name);
    const char *name = place_of(spec) == IN_POD ? option->pod_variable : option->variable;
    AUTO_NODE struct node *variable =
        !given && name && place_of(spec) != ON_HOST ? node_from_environment(name) : NULL;

    return setting_read(option, given ? given : variable, spec, err) ||
           (variable && error_wrap(err, "in the environment"));
}

static bool read_options(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                         struct error *err)
{
    if (!settings_check_keys(option_table, options, err))
        return false;
    for (const struct setting *option = option_table; option->name; option++)
        if (!read_option(spec, option, options, inherited, err))
            return false;
    return spec_settle(spec, options, inherited, err);
}

static bool read_remote(struct spec *spec, const struct node *name, const struct node *options,
                        struct error *err)
{
    NODE_FOREACH(option, options)
        if (option->type != JSON_NULL && option->key && settings_find(option_table, option->key))
            return node_fail(option, err, "has no effect under `qworker`: set it in the far pool's policy");
    spec->mode = MODE_NONE;
    spec->remote = remote_read(name, options, err);
    return spec->remote;
}

struct spec *spec_read(const struct node *name, const struct node *options,
                       const struct inheritance *inherited, struct error *err)
{
    struct spec *spec = spec_ref(mem_alloc(sizeof(*spec)));
    AUTO_BUF struct buf description = {0};

    if (!read_executor(spec, name, err) ||
        !(spec->executor == EXECUTOR_QWORKER ? read_remote(spec, name, options, err)
                                             : read_options(spec, options, inherited, err))) {
        spec_unref(spec);
        return NULL;
    }
    buf_append_text(&description, spec->for_session ? "session {" : "{");
    spec_write(spec, SECRETS_SHOWN, &description);
    digest_text(spec->digest, buf_slice(&description));
    return spec;
}

void spec_write(const struct spec *spec, enum secrets secrets, struct buf *out)
{
    setting_write(&executor_setting, spec, secrets, out);
    json_key(out, "options");
    buf_append_byte(out, '{');
    if (spec->remote)
        remote_write(spec->remote, secrets, out);
    for (const struct setting *option = option_table; option->name && !spec->remote; option++)
        if (applies(spec, option))
            setting_write(option, spec, secrets, out);
    buf_append_byte(out, '}');
}

bool spec_reaches_outside(const struct spec *spec)
{
    if (spec->remote || place_of(spec) < IN_DOCKER || !spec_is_offline(spec))
        return true;
    for (size_t i = 0; i < spec->volumes.count; i++)
        if (volume_is_writable(spec->volumes.items[i]))
            return true;
    return false;
}

struct spec *spec_ref(struct spec *spec)
{
    spec->references++;
    return spec;
}

void spec_unref(struct spec *spec)
{
    if (!spec || --spec->references > 0)
        return;
    if (spec->pattern) {
        strlist_free(&spec->volumes);
        spec_unref(spec->pattern);
    } else {
        settings_release(option_table, spec);
        remote_free(spec->remote);
    }
    free(spec);
}
