#include "config/spec_pod.h"

#include "config/spec_types.h"

#include <math.h>

#define DIGITS "0123456789"
#define NANO_CPUS_PER_CORE 1e9

/* The quantity for `name`, or NULL. */
static const char *resources_find(const struct strlist *list, const char *name)
{
    size_t length = strlen(name);

    for (size_t i = 0; i < list->count; i++)
        if (strncmp(list->items[i], name, length) == 0 && list->items[i][length] == '=')
            return list->items[i] + length + 1;
    return NULL;
}

/* Reads "500m", "512Mi" or "1e3". Returns a negative number for anything else. */
static double parse_quantity(const char *text)
{
    static const struct {
        const char *suffix;
        double factor;
    } units[] = {{"", 1},     {"m", 1e-3},    {"k", 1e3},     {"M", 1e6},     {"G", 1e9},
                 {"T", 1e12}, {"Ki", 0x1p10}, {"Mi", 0x1p20}, {"Gi", 0x1p30}, {"Ti", 0x1p40}};
    char *suffix;
    double number = strtod(text, &suffix);

    if (suffix == text || suffix > text + strspn(text, DIGITS ".e"))
        return -1;
    for (size_t i = 0; i < ARRAY_SIZE(units); i++)
        if (strcmp(suffix, units[i].suffix) == 0)
            return number * units[i].factor < 1e15 ? number * units[i].factor : -1;
    return -1;
}

static bool read_quantities(const struct setting *setting, const struct node *node, void *field,
                            struct error *err)
{
    if (!node_expect(node, JSON_OBJECT, err) || !setting_pairs.read(setting, node, field, err))
        return false;
    NODE_FOREACH(item, node)
        if (item->type != JSON_NULL && parse_quantity(item->text) < 0)
            return node_fail(item, err, "must be a Kubernetes quantity, such as \"500m\", 2 or \"512Mi\"");
    return true;
}

static void write_quantities(const struct setting *setting, const void *field, enum secrets secrets,
                             struct buf *out)
{
    setting_pairs.write(setting, field, secrets, out);
}

static const struct setting_type setting_quantities = {read_quantities, write_quantities,
                                                       setting_release_list};

static const struct setting resources_table[] = {
    {SETTING(struct resources, "requests", quantities, requests)},
    {SETTING(struct resources, "limits", quantities, limits)},
    {0},
};

static bool read_resources(UNUSED const struct setting *setting, const struct node *node, void *field,
                           struct error *err)
{
    return settings_read(resources_table, node, field, err);
}

static void write_resources(UNUSED const struct setting *setting, const void *field, enum secrets secrets,
                            struct buf *out)
{
    buf_append_byte(out, '{');
    settings_write(resources_table, field, secrets, out);
    buf_append_byte(out, '}');
}

static void release_resources(void *field)
{
    settings_release(resources_table, field);
}

const struct setting_type setting_resources = {read_resources, write_resources, release_resources};

static bool read_toleration(struct buf *out, const struct node *node, struct error *err)
{
    static const struct setting keys[] = {
        {.name = "key"}, {.name = "operator"}, {.name = "value"}, {.name = "effect"}, {0}};

    if (!settings_check_keys(keys, node, err))
        return false;
    json_open(out, NULL, '{');
    NODE_FOREACH(member, node) {
        if (!node_expect(member, JSON_STRING, err))
            return false;
        json_put_text(out, member->key, member->text);
    }
    buf_append_byte(out, '}');
    return true;
}

static bool read_tolerations(UNUSED const struct setting *setting, const struct node *node, void *field,
                             struct error *err)
{
    AUTO_BUF struct buf json = {0};

    if (!node_expect(node, JSON_ARRAY, err))
        return false;
    buf_append_byte(&json, '[');
    NODE_FOREACH(item, node)
        if (!read_toleration(&json, item, err))
            return false;
    buf_append_byte(&json, ']');
    *(char **)field = buf_release(&json);
    return true;
}

static void write_tolerations(UNUSED const struct setting *setting, const void *field,
                              UNUSED enum secrets secrets, struct buf *out)
{
    buf_append_text(out, *(char *const *)field ?: "[]");
}

const struct setting_type setting_tolerations = {read_tolerations, write_tolerations, setting_release_text};

static bool read_object_name(const struct setting *setting, const struct node *node, void *field,
                             struct error *err)
{
    return setting_read_text(setting, node, field, err) &&
           ((node->text[0] != '.' &&
             !node->text[strspn(node->text, DIGITS "abcdefghijklmnopqrstuvwxyz-.")]) ||
            node_fail(node, err, "must be a Kubernetes name: small letters, digits and `-`"));
}

const struct setting_type setting_object_name = {read_object_name, setting_write_text, setting_release_text};

struct reading {
    struct spec *spec;
    const struct node *options, *defaults;
};

static bool refuse(const struct reading *reading, const char *name, const char *complaint, struct error *err)
{
    return node_fail(node_member(reading->options, name) ?: node_member(reading->defaults, name), err, "%s",
                     complaint);
}

static bool settle_network(const struct reading *reading, struct error *err)
{
    char **mode = &reading->spec->network_mode;

    if (strcmp(*mode, "bridge") == 0) {
        free(*mode);
        *mode = mem_strdup(NETWORK_CLUSTER);
    }
    return strcmp(*mode, NETWORK_NONE) == 0 || strcmp(*mode, NETWORK_CLUSTER) == 0 ||
           refuse(reading, "network_mode", "must be `none` or `cluster` under `k8s`", err);
}

static bool check_user(const struct reading *reading, struct error *err)
{
    const char *user = reading->spec->user;

    return (!user[strspn(user, DIGITS ":")] && strtol(user, NULL, 10) > 0) ||
           refuse(reading, "user", "must be UID or UID:GID, in numbers and not root, under `k8s`", err);
}

static bool check_mounts(const struct reading *reading, struct error *err)
{
    const struct spec *spec = reading->spec;

    for (size_t i = 0; i < spec->volumes.count; i++)
        if (spec->volumes.items[i][0] == '/' || volume_is_per_session(spec->volumes.items[i]))
            return refuse(reading, "volumes",
                          "must have the names of PersistentVolumeClaims as its sources under `k8s`, with no "
                          "path and no " SESSION_PLACEHOLDER,
                          err);
    for (size_t i = 0; i < spec->tmpfs.count; i++) {
        const char *options = strchr(spec->tmpfs.items[i], ':') + 1;

        if (*options && tmpfs_size(options) <= 0)
            return refuse(reading, "tmpfs", "can only give a size under `k8s`, as in /cache:size=64m", err);
        if (strchr(options, ','))
            return refuse(reading, "tmpfs", "can give nothing but a size under `k8s`", err);
    }
    return true;
}

static void remove_resource(struct strlist *list, const char *name)
{
    const char *quantity = resources_find(list, name);
    struct strlist kept = {0};

    for (size_t i = 0; i < list->count; i++)
        if (strchr(list->items[i], '=') + 1 != quantity)
            strlist_add(&kept, list->items[i]);
    strlist_free(list);
    *list = kept;
}

struct limit {
    const char *resource;
    const char *option; /* Docker's name for it */
    double unit;        /* of the field, to each of the resource */
    const char *usual_request;
};

/* The rule's own word wins over an inherited one. A request lifts a limit that is only the default. */
static bool settle_limit(const struct reading *reading, const struct limit *limit, int64_t *field,
                         struct error *err)
{
    struct resources *resources = &reading->spec->pod.resources;
    const char *given = resources_find(&resources->limits, limit->resource);
    const char *request = resources_find(&resources->requests, limit->resource);
    bool has_own_option = node_member(reading->options, limit->option);
    int64_t requested = (int64_t)ceil(parse_quantity(request ?: limit->usual_request) * limit->unit);

    if (given && has_own_option && node_member(reading->options, "resources"))
        return refuse(reading, limit->option, "sets what `resources.limits` does: keep one", err);
    if (given && !has_own_option)
        *field = (int64_t)fmin(ceil(parse_quantity(given) * limit->unit), 1e18);
    if (*field == 0 || requested <= *field) {
        if (!request)
            strlist_adopt(&resources->requests, mem_format("%s=%s", limit->resource, limit->usual_request));
    } else if (request && (given || has_own_option || node_member(reading->defaults, limit->option))) {
        return refuse(reading, "resources", "requests more than the limit: raise that", err);
    } else if (request) {
        *field = requested;
    }
    remove_resource(&resources->limits, limit->resource);
    return true;
}

bool spec_settle_pod(struct spec *spec, const struct node *options, const struct node *defaults,
                     struct error *err)
{
    static const struct limit memory = {"memory", "mem_limit", 1, "128Mi"};
    static const struct limit cpu = {"cpu", "nano_cpus", NANO_CPUS_PER_CORE, "100m"};
    const struct reading reading = {spec, options, defaults};

    if (spec->gpus.count == GPUS_ALL)
        spec->gpus.count = 1;
    return settle_network(&reading, err) && check_user(&reading, err) && check_mounts(&reading, err) &&
           (spec->gpus.ids.count == 0 ||
            refuse(&reading, "gpu", "must be true or a number under `k8s`, which chooses the devices",
                   err)) &&
           settle_limit(&reading, &memory, &spec->memory_bytes, err) &&
           settle_limit(&reading, &cpu, &spec->nano_cpus, err);
}
