#include "config/spec_settle.h"

#include "config/spec_pod.h"

const struct node *options_find(const struct node *options, const struct inheritance *inherited,
                                const char *name)
{
    const struct node *own = node_member(options, name);

    return own ? own : node_member(inherited->defaults, name);
}

bool options_may_override(const struct node *options, const char *name, const char *complaint,
                          struct error *err)
{
    const struct node *own = node_member(options, name);

    return !own || node_fail(own, err, "%s", complaint);
}

bool options_check_one_image(const struct node *options, struct error *err)
{
    const struct node *base = node_member(options, "base_image");

    return !base || !node_member(options, "image") ||
           node_fail(
               base, err,
               "cannot go with `image`: keep `base_image` to add packages, or `image` to run it as it is");
}

static bool cap(int64_t *value, int64_t highest, const struct node *options, const char *name,
                const char *complaint, struct error *err)
{
    if (*value <= highest)
        return true;
    *value = highest;
    return options_may_override(options, name, complaint, err);
}

static bool keep_warm(struct spec *spec, const struct node *options, const char *complaint, struct error *err)
{
    bool was_warm = spec->mode == MODE_WARM;

    spec->mode = MODE_WARM;
    return was_warm || options_may_override(options, "mode", complaint, err);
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
    if (!options_find(options, inherited, "user")) {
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

    if (!options_check_one_image(options, err))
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
                                       : options_find(options, inherited, "read_only");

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
                    options_find(options, inherited, i < spec->volumes.count ? "volumes" : "tmpfs"), err,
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

bool spec_settle(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                 struct error *err)
{
    const struct node *command = options_find(options, inherited, "worker_command");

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
