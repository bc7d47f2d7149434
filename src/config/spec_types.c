#include "config/spec_types.h"

#include "base/strlist.h"
#include "config/spec.h"

#include <ctype.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

static bool is_made_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

static bool starts_with(const char *text, const char *prefix)
{
    return slice_starts_with(slice_of(text), slice_of(prefix));
}

static bool read_image(const struct setting *setting, const struct node *node, void *field, struct error *err)
{
    return setting_read_text(setting, node, field, err) &&
           ((is_made_of(node->text, NAME_CHARACTERS "/:@[]") && !strstr(node->text, "//") &&
             !strstr(node->text, "..")) ||
            node_fail(node, err, "must be the name of an image, like python:3.12-slim"));
}

const struct setting_type setting_image = {read_image, setting_write_text, setting_release_text};

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool read_packages(const struct setting *setting, const struct node *node, void *field,
                          struct error *err)
{
    struct strlist *packages = field;
    size_t bytes = 0;

    if (!node_expect(node, JSON_ARRAY, err))
        return false;
    NODE_FOREACH(item, node) {
        AUTO_FREE char *package = NULL;

        if (!setting_read_text(setting, item, &package, err))
            return false;
        if (package[0] == '-')
            return node_fail(
                item, err,
                "must be a package, not an option: configure the package manager in the base image");
        bytes += strlen(package) + 1;
        if (bytes > RECIPE_MAX_LIST_BYTES)
            return node_fail(node, err,
                             "is longer than %d bytes: build such an image yourself, and use `image`",
                             RECIPE_MAX_LIST_BYTES);
        if (!strlist_has(packages, package))
            strlist_add(packages, package);
    }
    if (packages->count > 0)
        qsort(packages->items, packages->count, sizeof(*packages->items), compare_texts);
    return true;
}

const struct setting_type setting_packages = {read_packages, setting_write_list, setting_release_list};

static bool read_docker_host(const struct setting *setting, const struct node *node, void *field,
                             struct error *err)
{
    return setting_read_text(setting, node, field, err) &&
           (starts_with(node->text, "unix:///") ||
            (starts_with(node->text, "tcp://") &&
             is_made_of(node->text + strlen("tcp://"), NAME_CHARACTERS ":[]/")) ||
            node_fail(node, err, "must be unix:///PATH or tcp://HOST:PORT; for ssh://, forward the socket"));
}

const struct setting_type setting_docker_host = {read_docker_host, setting_write_text, setting_release_text};

static bool read_user(UNUSED const struct setting *setting, const struct node *node, void *field,
                      struct error *err)
{
    if (!node_expect(node, JSON_STRING | JSON_NUMBER, err))
        return false;
    *(char **)field = mem_strdup(node->text);

    /* The engine takes an empty user, as in ":1000", for root. */
    return (is_made_of(node->text, node->type == JSON_NUMBER ? "0123456789" : NAME_CHARACTERS ":") &&
            node->text[0] != ':') ||
           node_fail(node, err, "must be USER or USER:GROUP, as names or numbers");
}

const struct setting_type setting_user = {read_user, setting_write_text, setting_release_text};

static bool read_container(const struct setting *setting, const struct node *node, void *field,
                           struct error *err)
{
    return setting_read_text(setting, node, field, err) &&
           ((isalnum((unsigned char)node->text[0]) && is_made_of(node->text, NAME_CHARACTERS)) ||
            node_fail(node, err, "must be a container's name or id, as `docker ps` shows them"));
}

const struct setting_type setting_container = {read_container, setting_write_text, setting_release_text};

static bool has_name_of(const struct strlist *pairs, const char *pair)
{
    size_t length = strcspn(pair, "=") + 1;

    for (size_t i = 0; i < pairs->count; i++)
        if (strncmp(pairs->items[i], pair, length) == 0)
            return true;
    return false;
}

/* Reads {"NAME": value} or ["NAME=value"]. */
static bool read_pairs(UNUSED const struct setting *setting, const struct node *node, void *field,
                       struct error *err)
{
    bool has_keys = node->type == JSON_OBJECT;

    if (!node_expect(node, JSON_OBJECT | JSON_ARRAY, err))
        return false;
    NODE_FOREACH(item, node) {
        if (has_keys && item->type == JSON_NULL)
            continue;
        if (!node_expect(item, has_keys ? JSON_STRING | JSON_NUMBER | JSON_BOOL : JSON_STRING, err))
            return false;
        if (has_keys && (!*item->key || strchr(item->key, '=')))
            return node_fail(node, err, "has a name that is empty or holds `=`");
        if (!has_keys && (item->text[0] == '=' || !strchr(item->text, '=')))
            return node_fail(item, err, "must be NAME=value; to pass a variable on, write NAME=${NAME}");
        if (!has_keys && has_name_of(field, item->text))
            return node_fail(item, err, "repeats an earlier name: keep one");
        strlist_adopt(field, has_keys ? mem_format("%s=%s", item->key, item->text) : mem_strdup(item->text));
    }
    return true;
}

static void write_pairs(UNUSED const struct setting *setting, const void *field, enum secrets secrets,
                        struct buf *out)
{
    const struct strlist *pairs = field;

    buf_append_byte(out, '{');
    for (size_t i = 0; i < pairs->count; i++) {
        const char *pair = pairs->items[i];
        size_t name_length = strcspn(pair, "=");

        json_comma(out);
        json_quote(out, (struct slice){pair, name_length});
        buf_append_byte(out, ':');
        json_quote(out, slice_of(secrets == SECRETS_SHOWN ? pair + name_length + 1 : SETTING_HIDDEN));
    }
    buf_append_byte(out, '}');
}

const struct setting_type setting_env = {read_pairs, write_pairs, setting_release_list};

static bool read_labels(const struct setting *setting, const struct node *node, void *field,
                        struct error *err)
{
    NODE_FOREACH(item, node)
        if (starts_with(node->type == JSON_OBJECT ? item->key : item->text, "toolq."))
            return node_fail(item, err, "is reserved: labels that begin with `toolq.` are toolq's own");
    return read_pairs(setting, node, field, err);
}

static void write_labels(const struct setting *setting, const void *field, UNUSED enum secrets secrets,
                         struct buf *out)
{
    write_pairs(setting, field, SECRETS_SHOWN, out);
}

const struct setting_type setting_labels = {read_labels, write_labels, setting_release_list};
const struct setting_type setting_pairs = {read_pairs, write_labels, setting_release_list};

static bool check_target(const struct node *node, const char *target, struct error *err)
{
    return (target && target[0] == '/' && target[strspn(target, "/")] && !strchr(target, ':')) ||
           node_fail(node, err, "needs an absolute path in the container, other than /");
}

static bool read_workdir(const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    static const char *const reserved[] = {"/proc", "/sys", "/dev", "/.toolq"};

    if (!setting_read_text(setting, node, field, err) || !check_target(node, node->text, err))
        return false;

    char *path = *(char **)field;

    path[mount_point(path).size] = '\0';

    AUTO_FREE char *closed = mem_format("%s/", path);

    if (strstr(closed, "//") || strstr(closed, "/./") || strstr(closed, "/../"))
        return node_fail(node, err, "must be written without `.`, `..` or `//`");
    for (size_t i = 0; i < ARRAY_SIZE(reserved); i++)
        if (path_is_within(path, slice_of(reserved[i])))
            return node_fail(node, err, "cannot be in %s: choose another, such as /workspace", reserved[i]);
    return true;
}

const struct setting_type setting_workdir = {read_workdir, setting_write_text, setting_release_text};

static bool add_volume(struct strlist *volumes, const struct node *node, const char *source,
                       const char *target, const char *mode, struct error *err)
{
    AUTO_FREE char *name = volume_for_session(source, "0");

    if (!target)
        return node_fail(node, err, "must be SOURCE:/TARGET, with :ro after it for read-only");
    if (source[0] == '/' ? !!strchr(source, ':') : source[0] == '.' || !is_made_of(name, NAME_CHARACTERS))
        return node_fail(node, err,
                         "needs an absolute path on the engine's host, or a volume's name, as source");
    if (!check_target(node, target, err))
        return false;
    if (strstr(target, SESSION_PLACEHOLDER))
        return node_fail(node, err, "has " SESSION_PLACEHOLDER " in its target: only a source can");
    if (mode && strcmp(mode, "ro") != 0 && strcmp(mode, "rw") != 0)
        return node_fail(node, err, "has a mode that is not supported: use ro or rw");
    strlist_adopt(volumes, mem_format("%s:%s:%s", source, target, mode ? mode : "rw"));
    return true;
}

/* "source:/target:mode" */
static bool read_volume_string(struct strlist *volumes, const struct node *node, struct error *err)
{
    if (!node_expect(node, JSON_STRING, err))
        return false;

    AUTO_FREE char *pieces = mem_strdup(node->text);
    char *rest = pieces;
    const char *source = strsep(&rest, ":");
    const char *target = strsep(&rest, ":");

    return add_volume(volumes, node, source, target, rest, err);
}

/* "source": {"bind": "/target", "mode": "ro"} */
static bool read_volume_object(struct strlist *volumes, const struct node *node, struct error *err)
{
    struct binding {
        char *target, *mode;
    } binding = {0};
    static const struct setting table[] = {
        {SETTING(struct binding, "bind", text, target)},
        {SETTING(struct binding, "mode", text, mode)},
        {0},
    };
    bool ok = settings_read(table, node, &binding, err) &&
              (binding.target || node_fail(node, err, "needs `bind`, the path in the container")) &&
              add_volume(volumes, node, node->key, binding.target, binding.mode, err);

    settings_release(table, &binding);
    return ok;
}

static bool read_volumes(UNUSED const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    if (!node_expect(node, JSON_ARRAY | JSON_OBJECT, err))
        return false;
    NODE_FOREACH(item, node)
        if (!(node->type == JSON_ARRAY ? read_volume_string : read_volume_object)(field, item, err))
            return false;
    return true;
}

const struct setting_type setting_volumes = {read_volumes, setting_write_list, setting_release_list};

/* Reads ["/target:options"] or {"/target": "options"}. */
static bool read_tmpfs(UNUSED const struct setting *setting, const struct node *node, void *field,
                       struct error *err)
{
    if (!node_expect(node, JSON_ARRAY | JSON_OBJECT, err))
        return false;
    NODE_FOREACH(item, node) {
        if (!node_expect(item, JSON_STRING, err))
            return false;

        AUTO_FREE char *pieces =
            node->type == JSON_ARRAY ? mem_strdup(item->text) : mem_format("%s:%s", item->key, item->text);
        char *options = pieces;
        const char *target = strsep(&options, ":");

        if (!check_target(item, target, err))
            return false;
        strlist_adopt(field, mem_format("%s:%s", target, options ? options : ""));
    }
    return true;
}

const struct setting_type setting_tmpfs = {read_tmpfs, setting_write_list, setting_release_list};

static bool read_gpu_ids(struct strlist *ids, const struct node *node, struct error *err)
{
    NODE_FOREACH(item, node) {
        if (!node_expect(item, JSON_STRING | JSON_NUMBER, err))
            return false;
        if (!is_made_of(item->text, item->type == JSON_NUMBER ? "0123456789" : NAME_CHARACTERS ":/"))
            return node_fail(item, err, "must be one GPU's index or UUID, as `nvidia-smi -L` shows them");
        strlist_add(ids, item->text);
    }
    return ids->count > 0 || node_fail(node, err, "is empty: name a GPU, or write false");
}

static bool read_gpus(const struct setting *setting, const struct node *node, void *field, struct error *err)
{
    struct gpus *gpus = field;
    bool wants_all = false;

    if (node->type == JSON_ARRAY)
        return read_gpu_ids(&gpus->ids, node, err);
    if (node_expect_scalar(node, JSON_NUMBER, err))
        return setting_integer.read(setting, node, &gpus->count, err);
    if (!setting_boolean.read(setting, node, &wants_all, err))
        return node_fail(node, err, "must be true for all GPUs, a number of them, or an array of their ids");
    gpus->count = wants_all ? GPUS_ALL : 0;
    return true;
}

static void write_gpus(const struct setting *setting, const void *field, enum secrets secrets,
                       struct buf *out)
{
    const struct gpus *gpus = field;

    if (gpus->ids.count > 0)
        setting_write_list(setting, &gpus->ids, secrets, out);
    else if (gpus->count > 0)
        buf_append_number(out, gpus->count);
    else
        buf_append_text(out, gpus->count == GPUS_ALL ? "true" : "false");
}

static void release_gpus(void *field)
{
    strlist_free(&((struct gpus *)field)->ids);
}

const struct setting_type setting_gpus = {read_gpus, write_gpus, release_gpus};

static bool read_shell(const struct setting *setting, const struct node *node, void *field, struct error *err)
{
    const struct strlist *words = field;

    return setting_read_list(setting, node, field, err) &&
           ((words->count > 0 && *words->items[0]) ||
            node_fail(node, err, "must begin with a program, as in [\"/bin/sh\", \"-c\"]"));
}

const struct setting_type setting_shell = {read_shell, setting_write_list, setting_release_list};

static bool is_module_name(const char *name)
{
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("._", *at) && !(*at & 0x80))
            return false;
    return *name && *name != '.' && name[strlen(name) - 1] != '.' && !strstr(name, "..");
}

static bool read_modules(const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    if (!setting_read_list(setting, node, field, err))
        return false;
    NODE_FOREACH(item, node)
        if (!is_module_name(item->text))
            return node_fail(item, err,
                             "must be a module as `import` names it, such as \"matplotlib.pyplot\"");
    return true;
}

const struct setting_type setting_modules = {read_modules, setting_write_list, setting_release_list};

static bool read_command(const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    const struct strlist *words = field;

    if (!node_expect(node, JSON_STRING | JSON_ARRAY, err))
        return false;
    if (node->type == JSON_STRING)
        strlist_add(field, node->text);
    else if (!setting_read_list(setting, node, field, err))
        return false;
    return words->count == 0 || *words->items[0] || node_fail(node, err, "must begin with a program");
}

/* Arguments may hold a token, so reports name only the program. */
static void write_command(const struct setting *setting, const void *field, enum secrets secrets,
                          struct buf *out)
{
    const struct strlist *words = field;

    if (secrets == SECRETS_SHOWN || words->count <= 1)
        setting_write_list(setting, words, secrets, out);
    else
        setting_write_list(setting, &(struct strlist){(char *[]){words->items[0], SETTING_HIDDEN}, 2},
                           secrets, out);
}

const struct setting_type setting_command = {read_command, write_command, setting_release_list};
