#include "runtime/docker/host.h"

#include "base/encoding.h"
#include "base/log.h"
#include "config/url.h"
#include "runtime/docker/profile.h"

#include <errno.h>
#include <unistd.h>

#define DEFAULT_URL "unix:///var/run/docker.sock"
#define UNIX_SCHEME "unix://"
#define TCP_SCHEME "tcp://"

enum {
    PLAIN_PORT = 2375,
    TLS_PORT = 2376
};

static const char *certificate_file(struct host *host, const char *name)
{
    const char *directory = profile_variable("DOCKER_CERT_PATH");

    return strlist_keep(&host->strings,
                        directory ? mem_format("%s/%s", directory, name) : profile_path(name));
}

static bool find_certificates(struct host *host, struct error *err)
{
    struct endpoint *endpoint = &host->endpoint;
    const char *cert_file = certificate_file(host, "cert.pem");

    endpoint->ca_file = certificate_file(host, "ca.pem");
    if (access(endpoint->ca_file, R_OK) < 0)
        return error_set(err, ERROR_INVALID,
                         "DOCKER_TLS_VERIFY is set, but %s cannot be read; set DOCKER_CERT_PATH to the "
                         "directory that holds ca.pem, cert.pem and key.pem",
                         endpoint->ca_file);
    if (access(cert_file, F_OK) == 0) {
        endpoint->cert_file = cert_file;
        endpoint->key_file = certificate_file(host, "key.pem");
    }
    return true;
}

static bool parse_tcp(struct host *host)
{
    AUTO_URL struct url url;
    int usual_port = host->endpoint.tls ? TLS_PORT : PLAIN_PORT;

    if (!url_parse(&url, host->url, CURLU_NON_SUPPORT_SCHEME) || !url.host)
        return false;
    host->endpoint.host = strlist_keep(&host->strings, mem_strdup(url.address));
    host->endpoint.port = url.port < 0 ? usual_port : url.port;
    return true;
}

/* `endpoint.tls` says what was asked for, and is dropped for a socket. */
static bool take_url(struct host *host, const char *url)
{
    host->url = mem_strdup(url);

    struct slice text = slice_of(host->url);

    if (slice_starts_with(text, SLICE(UNIX_SCHEME)) && text.size > strlen(UNIX_SCHEME)) {
        host->endpoint = (struct endpoint){.unix_path = host->url + strlen(UNIX_SCHEME)};
        return true;
    }
    return slice_starts_with(text, SLICE(TCP_SCHEME)) && parse_tcp(host);
}

static bool use_url(struct host *host, const char *url, struct error *err)
{
    host->endpoint.tls = profile_variable("DOCKER_TLS_VERIFY");
    if (!take_url(host, url))
        return error_set(err, ERROR_INVALID,
                         "the Docker host `%s` is neither unix://PATH nor tcp://HOST:PORT", url);
    return !host->endpoint.tls || find_certificates(host, err);
}

/* NULL if the context has no such file. */
static const char *context_certificate(struct host *host, const char *id, const char *name)
{
    AUTO_FREE char *relative = mem_format("contexts/tls/%s/docker/%s", id, name);
    const char *path = strlist_keep(&host->strings, profile_path(relative));

    return access(path, F_OK) == 0 || errno != ENOENT ? path : NULL;
}

static bool use_context(struct host *host, const char *name, struct error *err)
{
    char id[DIGEST_TEXT_SIZE];

    digest_text(id, slice_of(name));

    AUTO_FREE char *file = mem_format("contexts/meta/%s/meta.json", id);
    AUTO_BUF struct buf text = {0};
    struct slice meta;

    if (!profile_read(file, &text, &meta, err))
        return false;
    if (meta.size == 0)
        return error_set(err, ERROR_INVALID,
                         "it does not exist; choose one from `docker context ls`, or set DOCKER_HOST");

    struct slice engine = json_get(json_get(meta, "Endpoints"), "docker");
    AUTO_FREE char *url = json_to_text(json_get(engine, "Host"));
    struct endpoint *endpoint = &host->endpoint;

    endpoint->ca_file = context_certificate(host, id, "ca.pem");
    endpoint->cert_file = context_certificate(host, id, "cert.pem");
    endpoint->key_file = context_certificate(host, id, "key.pem");
    endpoint->tls = endpoint->ca_file || endpoint->cert_file;
    if (!url || !take_url(host, url))
        return error_set(
            err, ERROR_INVALID,
            "its host is neither unix://PATH nor tcp://HOST:PORT; for ssh://, forward the socket "
            "with `ssh -L` and set DOCKER_HOST");
    if (!endpoint->unix_path && json_is_true(json_get(engine, "SkipTLSVerify")))
        return error_set(err, ERROR_INVALID,
                         "it has skip-tls-verify, and toolq always verifies; give it a `ca` instead");
    return true;
}

/* A file that this user may not read names no context. A damaged one may have named another engine. */
static bool read_current_context(char **name, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct slice config;

    if (profile_read(PROFILE_CONFIG, &text, &config, err)) {
        *name = json_to_text(json_get(config, "currentContext"));
        return true;
    }
    if (err->kind != ERROR_SYSTEM)
        return error_wrap(err,
                          "cannot tell which Docker context is current; mend the file, or set DOCKER_HOST");
    log_warning("using the default Docker context: %s", err->message);
    return true;
}

bool host_parse(struct host *host, const char *url, struct error *err)
{
    const char *chosen = profile_variable("DOCKER_CONTEXT");
    AUTO_FREE char *current = NULL;

    *host = (struct host){0};
    if (url)
        return use_url(host, url, err);
    if (!chosen && !read_current_context(&current, err))
        return false;

    const char *name = chosen ?: current;

    if (!name || !*name || strcmp(name, "default") == 0)
        return use_url(host, DEFAULT_URL, err);
    return use_context(host, name, err) ||
           error_wrap(err, "cannot use the Docker context `%s`, from %s", name,
                      chosen ? "DOCKER_CONTEXT" : "`docker context use`");
}

void host_free(struct host *host)
{
    free(host->url);
    strlist_free(&host->strings);
}
