#include "runtime/k8s/kubeconfig.h"

#include "base/encoding.h"
#include "base/file.h"
#include "base/json.h"
#include "config/url.h"
#include "runtime/k8s/yaml.h"

#include <errno.h>
#include <libgen.h>
#include <unistd.h>

#define ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount/"

enum {
    MAX_FILE_BYTES = 16 << 20
};

/* The files that make up one configuration. The first to define a thing wins. */
struct files {
    struct strlist json;
    struct strlist directories;
};

/* A cluster, user or context, and the directory that its relative paths start from. */
struct entry {
    struct slice json;
    const char *directory;
};

static const char *text_at(struct kubeconfig *config, struct slice object, const char *name)
{
    const char *text = strlist_keep(&config->strings, json_to_text(json_get(object, name)));

    return text && *text ? text : NULL;
}

static const char *path_at(struct kubeconfig *config, struct entry entry, const char *name)
{
    const char *path = text_at(config, entry.json, name);

    return !path || *path == '/' ? path
                                 : strlist_keep(&config->strings, mem_format("%s/%s", entry.directory, path));
}

static bool pem_at(struct kubeconfig *config, struct entry entry, const char *name, struct slice *pem,
                   struct error *err)
{
    const char *encoded = text_at(config, entry.json, name);
    AUTO_BUF struct buf decoded = {0};

    if (encoded && !base64_decode(&decoded, slice_of(encoded)))
        return error_set(err, ERROR_INVALID, "`%s` is not base64", name);
    *pem = slice_of(strlist_keep(&config->strings, buf_release(&decoded)));
    return true;
}

static bool refuse_any(struct entry entry, const char *const *names, struct error *err)
{
    for (; *names; names++)
        if (json_type(json_get(entry.json, *names)) > JSON_NULL)
            return error_set(err, ERROR_INVALID, "toolq does not support `%s`: use a context without it",
                             *names);
    return true;
}

char *kubeconfig_read_word(const char *path, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    if (!file_read(&text, path, MAX_FILE_BYTES)) {
        error_from_errno(err, "cannot read %s", path);
        return NULL;
    }
    buf_consume(&text, text.size - slice_without_bom(buf_slice(&text)).size);
    buf_truncate(&text, strcspn(buf_text(&text), " \t\r\n"));
    return buf_release(&text);
}

static bool set_server(struct kubeconfig *config, const char *server, struct error *err)
{
    AUTO_URL struct url url;

    if (!url_parse(&url, server, 0) || !url_is_web(&url))
        return error_set(err, ERROR_INVALID,
                         "the cluster's `server` must be a URL that begins with https://");

    struct slice path = slice_of(url.path);

    while (path.size > 0 && path.data[path.size - 1] == '/')
        path.size--;
    config->authority = strlist_keep(&config->strings, mem_format("%s:%d", url.host, url.port));
    config->prefix = strlist_keep(&config->strings, mem_format("%.*s", SLICE_ARG(path)));
    config->server = strlist_keep(&config->strings,
                                  mem_format("%s://%s%s", url.scheme, config->authority, config->prefix));
    config->endpoint.host = strlist_keep(&config->strings, mem_strdup(url.address));
    config->endpoint.port = url.port;
    config->endpoint.tls = url_is_https(&url);
    return true;
}

static bool read_cluster(struct kubeconfig *config, struct entry cluster, struct error *err)
{
    config->endpoint.unverified = json_string_is(json_get(cluster.json, "insecure-skip-tls-verify"), "true");
    config->endpoint.ca_file = path_at(config, cluster, "certificate-authority");
    return refuse_any(cluster, (const char *[]){"proxy-url", "tls-server-name", NULL}, err) &&
           set_server(config, text_at(config, cluster.json, "server") ?: "", err) &&
           pem_at(config, cluster, "certificate-authority-data", &config->endpoint.ca_pem, err);
}

static void set_variable(struct strlist *env, const char *name, const char *value)
{
    AUTO_FREE char *start = mem_format("%s=", name);

    for (size_t i = 0; i < env->count; i++)
        if (slice_starts_with(slice_of(env->items[i]), slice_of(start)))
            return;
    strlist_adopt(env, mem_format("%s%s", start, value));
}

static void read_plugin_env(struct kubeconfig *config, struct slice exec)
{
    AUTO_BUF struct buf question = {0};

    buf_append_text(&question, "{\"kind\":\"ExecCredential\",\"spec\":{\"interactive\":false}");
    json_put_text(&question, "apiVersion", text_at(config, exec, "apiVersion"));
    buf_append_byte(&question, '}');
    set_variable(&config->plugin_env, "KUBERNETES_EXEC_INFO", buf_text(&question));
    for (struct json_entry item = json_entries(json_get(exec, "env")); json_next(&item);)
        set_variable(&config->plugin_env, text_at(config, item.value, "name") ?: "",
                     text_at(config, item.value, "value") ?: "");
    for (char **own = environ; *own; own++) {
        AUTO_FREE char *name = mem_format("%.*s", (int)strcspn(*own, "="), *own);

        set_variable(&config->plugin_env, name, getenv(name) ?: "");
    }
}

static bool read_plugin(struct kubeconfig *config, struct entry exec, struct error *err)
{
    const char *command = text_at(config, exec.json, "command");

    if (!command)
        return error_set(err, ERROR_INVALID, "the user's `exec` has no `command`");
    strlist_add(&config->plugin, strchr(command, '/') ? path_at(config, exec, "command") : command);
    for (struct json_entry word = json_entries(json_get(exec.json, "args")); json_next(&word);)
        strlist_adopt(&config->plugin, json_to_text(word.value) ?: mem_strdup(""));
    read_plugin_env(config, exec.json);
    return true;
}

static bool read_user(struct kubeconfig *config, struct entry user, struct error *err)
{
    struct entry exec = {json_get(user.json, "exec"), user.directory};

    config->token = text_at(config, user.json, "token");
    config->token_file = path_at(config, user, "tokenFile");
    config->endpoint.cert_file = path_at(config, user, "client-certificate");
    config->endpoint.key_file = path_at(config, user, "client-key");
    return refuse_any(user, (const char *[]){"auth-provider", "username", "as", "as-groups", NULL}, err) &&
           pem_at(config, user, "client-certificate-data", &config->endpoint.cert_pem, err) &&
           pem_at(config, user, "client-key-data", &config->endpoint.key_pem, err) &&
           (json_type(exec.json) != JSON_OBJECT || read_plugin(config, exec, err));
}

/* `kind` is "cluster", "user" or "context". */
static bool find_entry(const struct files *files, const char *kind, const char *name, struct entry *entry,
                       struct error *err)
{
    AUTO_FREE char *list = mem_format("%ss", kind);

    for (size_t i = 0; i < files->json.count; i++)
        for (struct json_entry item = json_entries(json_get(slice_of(files->json.items[i]), list));
             json_next(&item);)
            if (json_string_is(json_get(item.value, "name"), name)) {
                *entry = (struct entry){json_get(item.value, kind), files->directories.items[i]};
                return true;
            }
    return error_set(err, ERROR_INVALID, "there is no %s named `%s`", kind, name);
}

static bool read_context(struct kubeconfig *config, const struct files *files, struct error *err)
{
    const char *name = NULL;
    struct entry context = {0};
    struct entry cluster = {0};
    struct entry user = {0};

    for (size_t i = 0; i < files->json.count && !name; i++)
        name = text_at(config, slice_of(files->json.items[i]), "current-context");
    if (!name)
        return error_set(err, ERROR_INVALID,
                         "there is no `current-context`: run `kubectl config use-context`");
    if (!find_entry(files, "context", name, &context, err))
        return false;

    const char *user_name = text_at(config, context.json, "user");

    config->namespace = text_at(config, context.json, "namespace") ?: "default";
    return find_entry(files, "cluster", text_at(config, context.json, "cluster") ?: "", &cluster, err) &&
           read_cluster(config, cluster, err) &&
           (!user_name || (find_entry(files, "user", user_name, &user, err) && read_user(config, user, err)));
}

static bool add_file(struct files *files, const char *path, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf json = {0};
    AUTO_FREE char *copy = mem_strdup(path);

    if (!file_read(&text, path, MAX_FILE_BYTES))
        return error_set(err, ERROR_INVALID,
                         "%s; name a kubeconfig file with `kubeconfig_path` or KUBECONFIG", strerror(errno));
    if (!yaml_to_json(&json, buf_slice(&text), err))
        return false;
    strlist_adopt(&files->json, buf_release(&json));
    strlist_add(&files->directories, dirname(copy));
    return true;
}

static void files_free(struct files *files)
{
    strlist_free(&files->json);
    strlist_free(&files->directories);
}

/* As for kubectl, one of several may be missing. */
static bool read_files(struct kubeconfig *config, const char *paths, const char *separators,
                       struct error *err)
{
    CLEANUP(files_free) struct files files = {0};
    AUTO_FREE char *copy = mem_strdup(paths);
    bool ok = true;

    for (char *rest = copy, *path; ok && (path = strsep(&rest, separators));)
        ok = (access(path, F_OK) < 0 && (rest || files.json.count > 0)) || add_file(&files, path, err);
    return (ok && read_context(config, &files, err)) || error_wrap(err, "the kubeconfig %s", paths);
}

static bool read_own_account(struct kubeconfig *config, const char *host, struct error *err)
{
    AUTO_FREE char *server = mem_format(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host,
                                        getenv("KUBERNETES_SERVICE_PORT") ?: "443");

    config->endpoint.ca_file = ACCOUNT "ca.crt";
    config->token_file = ACCOUNT "token";
    config->namespace = strlist_keep(&config->strings, kubeconfig_read_word(ACCOUNT "namespace", err));
    return config->namespace && set_server(config, server, err);
}

bool kubeconfig_load(struct kubeconfig *config, const char *path, struct error *err)
{
    const char *listed = getenv("KUBECONFIG");
    const char *host = getenv("KUBERNETES_SERVICE_HOST");
    const char *home = getenv("HOME") ?: "";

    *config = (struct kubeconfig){0};
    if (!path && listed && *listed)
        return read_files(config, listed, ":", err);
    if (!path && host && access(ACCOUNT "token", F_OK) == 0)
        return read_own_account(config, host, err);
    path = path ?: "~/.kube/config";
    if (slice_starts_with(slice_of(path), SLICE("~/")))
        path = strlist_keep(&config->strings, mem_format("%s%s", home, path + 1));
    return read_files(config, path, "", err);
}

void kubeconfig_free(struct kubeconfig *config)
{
    strlist_free(&config->plugin);
    strlist_free(&config->plugin_env);
    strlist_free(&config->strings);
}
