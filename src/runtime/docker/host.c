#include "runtime/docker/host.h"

#include <curl/curl.h>
#include <unistd.h>

#define DEFAULT_URL "unix:///var/run/docker.sock"
#define UNIX_SCHEME "unix://"
#define TCP_SCHEME "tcp://"

enum {
    PLAIN_PORT = 2375,
    TLS_PORT = 2376
};

static const char *keep(struct host *host, char *text)
{
    strlist_adopt(&host->strings, text);
    return text;
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static const char *certificate_file(struct host *host, const char *name)
{
    const char *directory = setting("DOCKER_CERT_PATH") ?: setting("DOCKER_CONFIG");

    if (directory)
        return keep(host, mem_format("%s/%s", directory, name));
    return keep(host, mem_format("%s/.docker/%s", setting("HOME") ?: "", name));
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
    CURLU *url = curl_url();
    char *name = NULL;
    char *port = NULL;
    bool is_valid = curl_url_set(url, CURLUPART_URL, host->url, CURLU_NON_SUPPORT_SCHEME) == CURLUE_OK &&
                    curl_url_get(url, CURLUPART_HOST, &name, 0) == CURLUE_OK;

    if (is_valid) {
        const char *bare = name + (name[0] == '[');

        host->endpoint.host = keep(host, mem_format("%.*s", (int)strcspn(bare, "]"), bare));
        host->endpoint.tls = setting("DOCKER_TLS_VERIFY");
        host->endpoint.port = host->endpoint.tls ? TLS_PORT : PLAIN_PORT;
        if (curl_url_get(url, CURLUPART_PORT, &port, 0) == CURLUE_OK)
            host->endpoint.port = (int)strtol(port, NULL, 10);
    }
    curl_free(name);
    curl_free(port);
    curl_url_cleanup(url);
    return is_valid;
}

bool host_parse(struct host *host, const char *url, struct error *err)
{
    *host = (struct host){.url = mem_strdup(url ?: DEFAULT_URL)};

    struct slice text = slice_of(host->url);

    if (slice_starts_with(text, SLICE(UNIX_SCHEME)) && text.size > strlen(UNIX_SCHEME)) {
        host->endpoint.unix_path = host->url + strlen(UNIX_SCHEME);
        return true;
    }
    if (slice_starts_with(text, SLICE(TCP_SCHEME)) && parse_tcp(host))
        return !host->endpoint.tls || find_certificates(host, err);
    return error_set(err, ERROR_INVALID, "the Docker host `%s` is neither unix://PATH nor tcp://HOST:PORT",
                     host->url);
}

void host_free(struct host *host)
{
    free(host->url);
    strlist_free(&host->strings);
}
