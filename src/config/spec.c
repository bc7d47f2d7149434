#include "config/reader.h"
#include "config/spec_pod.h"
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

static bool check_one_image(const struct node *options, struct error *err)
{
    const struct node *base = node_member(options, "base_image");

    return !base || !node_member(options, "image") ||
           node_fail(
               base, err,
               "cannot go with `image`: keep `base_image` to add packages, or `image` to run it as it is");
}

bool spec_check_defaults(const struct node *defaults, struct error *err)
{
    struct spec scratch = {0};
    bool ok = settings_read(option_table, defaults, &scratch, err) && check_one_image(defaults, err);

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

static const struct node *own_or_inherited(const struct node *options, const struct inheritance *inherited,
                                           const char *name)
{
    const struct node *own = node_member(options, name);

    return own ? own : node_member(inherited->defaults, name);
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

/* An inherited value gives way to what the rule can do. The rule's own value is a demand, and is refused. */
static bool may_override(const struct node *options, const char *name, const char *complaint,
                         struct error *err)
{
    const struct node *own = node_member(options, name);

    return !own || node_fail(own, err, "%s", complaint);
}

static bool read_option(struct spec *spec, const struct setting *option, const struct node *options,
                        const struct inheritance *inherited, struct error *err)
{
    if (!applies(spec, option))
        return may_override(options, option->name, why_it_does_not_apply(spec, option), err);

    const struct node *given = own_or_inherited(options, inherited, option->name);
    const char *name = place_of(spec) == IN_POD ? option->pod_variable : option->variable;
    AUTO_NODE struct node *variable =
        !given && name && place_of(spec) != ON_HOST ? node_from_environment(name) : NULL;

    return setting_read(option, given ? given : variable, spec, err) ||
           (variable && error_wrap(err, "in the environment"));
}

static bool cap(int64_t *value, int64_t highest, const struct node *options, const char *name,
                const char *complaint, struct error *err)
{
    if (*value <= highest)
        return true;
    *value = highest;
    return may_override(options, name, complaint, err);
}

static bool keep_warm(struct spec *spec, const struct node *options, const char *complaint, struct error *err)
{
    bool was_warm = spec->mode == MODE_WARM;

    spec->mode = MODE_WARM;
    return was_warm || may_override(options, "mode", complaint, err);
}

static bool settle_local(struct spec *spec, const struct node *options, struct error *err)
{
    return keep_warm(spec, options, "can only be `warm` under `local`: remove it, or use `docker`", err) &&
           cap(&spec->spares, 0, options, "spares", "can only be 0 under `local`: remove it", err);
}

/* Unless the policy names a user, calls run as the container's own. */
static bool settle_visit(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                         struct error *err)
{
    if (!own_or_inherited(options, inherited, "user")) {
        free(spec->user);
        spec->user = NULL;
    }
    return keep_warm(spec, options,
                     "can only be `warm` with `container_id`, for toolq neither wipes nor replaces that "
                     "container: remove it",
                     err);
}

/* For options that have no base image to go with them. */
static bool refuse_packages(const struct node *options, struct error *err)
{
    static const char *const names[] = {"system_packages", "language_packages"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (node_count(node_member(options, names[i])) > 0)
            return node_fail(node_member(options, names[i]), err,
                             "needs a `base_image` to install on: set that, in place of `image`");
    return true;
}

/* A rule's own `image` sets aside an inherited recipe, and its own `base_image` an inherited image. */
static bool settle_image(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                         struct error *err)
{
    struct recipe *recipe = &spec->recipe;

    if (!check_one_image(options, err))
        return false;
    if (node_member(options, "image")) {
        free(recipe->base_image);
        strlist_free(&recipe->system_packages);
        strlist_free(&recipe->language_packages);
        *recipe = (struct recipe){0};
        return refuse_packages(options, err);
    }
    if (!recipe->base_image)
        return !recipe_needs_build(recipe) ||
               (refuse_packages(options, err) && refuse_packages(inherited->defaults, err));
    free(spec->image);
    spec->image = recipe_needs_build(recipe) ? recipe_image_name(recipe) : mem_strdup(recipe->base_image);
    return true;
}

static bool settle_clean(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                         struct error *err)
{
    /* A rule that asks for `clean` itself overrides the defaults' `read_only`. */
    const struct node *read_only = node_member(options, "mode")
                                       ? node_member(options, "read_only")
                                       : own_or_inherited(options, inherited, "read_only");

    if (read_only && !spec->read_only)
        return node_fail(read_only, err,
                         "cannot be false in `clean` mode: set `mode` to `warm` or `ephemeral`");
    spec->read_only = true;

    /* No wipe could bring back the image's files. */
    if (spec->workdir && !spec_has_workdir_on_volume(spec))
        spec->mode = MODE_EPHEMERAL;
    return true;
}

static bool settle_pool(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                        struct error *err)
{
    if (spec->max_containers == 0)
        spec->max_containers = inherited->max_containers;
    return cap(&spec->max_containers, inherited->max_containers, options, "max_containers",
               "is above the worker's: lower it, or raise `max_containers` at the top level", err) &&
           cap(&spec->spares, spec->max_containers, options, "spares", "is above `max_containers`: lower it",
               err) &&
           (!spec_needs_session(spec) ||
            cap(&spec->spares, 0, options, "spares",
                "can only be 0 with " SESSION_PLACEHOLDER " in a volume: remove it", err)) &&
           (spec->mode == MODE_WARM ||
            cap(&spec->calls_per_container, 1, options, "calls_per_container",
                "needs `mode` to be `warm`: other modes run one call at a time", err));
}

/* The path in the container of a mount, counting through `volumes` and then `tmpfs`. */
static struct slice mount_target(const struct spec *spec, size_t index)
{
    return index < spec->volumes.count ? volume_target(spec->volumes.items[index])
                                       : mount_point(spec->tmpfs.items[index - spec->volumes.count]);
}

static bool check_mounts(const struct spec *spec, const struct node *options,
                         const struct inheritance *inherited, struct error *err)
{
    for (size_t i = 0; i < spec->volumes.count + spec->tmpfs.count; i++)
        for (size_t earlier = 0; earlier < i; earlier++)
            if (slice_equal(mount_target(spec, i), mount_target(spec, earlier)))
                return node_fail(
                    own_or_inherited(options, inherited, i < spec->volumes.count ? "volumes" : "tmpfs"), err,
                    "mounts on %.*s, as does another volume or tmpfs: keep one",
                    SLICE_BRIEF(mount_target(spec, i)));
    return true;
}

static void put_shell_before_command(struct spec *spec)
{
    struct strlist argv = {0};

    for (size_t i = 0; i < spec->shell.count; i++)
        strlist_add(&argv, spec->shell.items[i]);
    strlist_add(&argv, spec->worker_command.items[0]);
    strlist_free(&spec->worker_command);
    spec->worker_command = argv;
}

static void settle_session(struct spec *spec)
{
    spec->for_session = true;
    spec->mode = MODE_WARM;
    if (!spec->workdir)
        spec->workdir = mem_strdup(spec->container_id ? "workspace" : "/workspace");
}

static bool read_options(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                         struct error *err)
{
    if (!settings_check_keys(option_table, options, err))
        return false;
    for (const struct setting *option = option_table; option->name; option++)
        if (!read_option(spec, option, options, inherited, err))
            return false;

    const struct node *command = own_or_inherited(options, inherited, "worker_command");

    if (command && command->type == JSON_STRING)
        put_shell_before_command(spec);
    if (inherited->for_session)
        settle_session(spec);
    return (spec->executor != EXECUTOR_LOCAL || settle_local(spec, options, err)) &&
           (!spec->container_id || settle_visit(spec, options, inherited, err)) &&
           (spec->executor != EXECUTOR_K8S || spec_settle_pod(spec, options, inherited->defaults, err)) &&
           settle_image(spec, options, inherited, err) &&
           (spec->mode != MODE_CLEAN || settle_clean(spec, options, inherited, err)) &&
           settle_pool(spec, options, inherited, err) && check_mounts(spec, options, inherited, err);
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
