#include "net/net.h"

#include "net/transfer.h"

#include <fcntl.h>

enum {
    CONNECT_TIMEOUT_MS = 5000,
    KEEPALIVE_IDLE_SECONDS = 15,
    KEEPALIVE_INTERVAL_SECONDS = 5,
    IDLE_CONNECTIONS = 16,
};

struct net {
    struct loop *loop;
    CURLM *multi;
    struct timer *timer;
    long kept_connections;
};

/* A socket that libcurl waits on. */
struct watch {
    uv_poll_t poll;
    struct net *net;
    curl_socket_t socket;
};

static void finish(struct transfer *transfer, CURLcode code)
{
    if (code == CURLE_OK) {
        transfer->done(transfer, NULL);
        return;
    }

    struct error err;
    long number = 0;
    const char *cause = transfer->detail[0] ? transfer->detail : curl_easy_strerror(code);

    /* libcurl's own text does not tell a refusal from a missing socket or a lack of permission. */
    curl_easy_getinfo(transfer->curl, CURLINFO_OS_ERRNO, &number);
    if (code == CURLE_COULDNT_CONNECT && number != 0)
        cause = strerror((int)number);
    error_set(&err, ERROR_UNAVAILABLE, "cannot reach %s: %s", transfer->peer, cause);
    transfer->done(transfer, &err);
}

static void drive(struct net *net, curl_socket_t socket, int events)
{
    int count;

    curl_multi_socket_action(net->multi, socket, events, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(net->multi, &count));) {
        void *transfer;

        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
        finish(transfer, message->data.result);
    }
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct watch *watch = CONTAINER_OF(poll, struct watch, poll);

    /* Reading and writing find out what the error is, after any response that came before it. */
    if (status < 0)
        events = UV_READABLE | UV_WRITABLE;
    drive(watch->net, watch->socket,
          (events & UV_READABLE ? CURL_CSELECT_IN : 0) | (events & UV_WRITABLE ? CURL_CSELECT_OUT : 0));

    /* libuv stops a handle after an error, but libcurl may need several turns to come to it. */
    if (status < 0 && !uv_is_closing((uv_handle_t *)poll))
        uv_poll_start(poll, events, on_ready);
}

static void on_timeout(void *net)
{
    drive(net, CURL_SOCKET_TIMEOUT, 0);
}

static void release_watch(uv_handle_t *handle)
{
    free(CONTAINER_OF(handle, struct watch, poll));
}

static int set_watch(CURL *curl UNUSED, curl_socket_t socket, int wanted, void *context, void *assigned)
{
    struct net *net = context;
    struct watch *watch = assigned;

    if (wanted == CURL_POLL_REMOVE) {
        if (watch)
            uv_close((uv_handle_t *)&watch->poll, release_watch);
        return 0;
    }
    if (!watch) {
        watch = mem_alloc(sizeof(*watch));
        *watch = (struct watch){.net = net, .socket = socket};

        /* Reporting this would end every transfer. Unwatched, the one concerned times out. */
        if (uv_poll_init(loop_uv(net->loop), &watch->poll, socket) < 0) {
            free(watch);
            return 0;
        }
        curl_multi_assign(net->multi, socket, watch);
    }
    uv_poll_start(&watch->poll,
                  (wanted & CURL_POLL_IN ? UV_READABLE : 0) | (wanted & CURL_POLL_OUT ? UV_WRITABLE : 0),
                  on_ready);
    return 0;
}

static int set_timeout(CURLM *multi UNUSED, long delay_ms, void *context)
{
    struct net *net = context;

    if (delay_ms < 0)
        timer_stop(net->timer);
    else
        timer_start(net->timer, (uint64_t)delay_ms);
    return 0;
}

struct net *net_new(struct loop *loop, struct error *err)
{
    CURLM *multi = curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK ? curl_multi_init() : NULL;

    if (!multi) {
        error_set(err, ERROR_SYSTEM, "cannot start libcurl");
        return NULL;
    }

    struct net *net = mem_alloc(sizeof(*net));

    *net = (struct net){.loop = loop, .multi = multi, .timer = timer_new(loop, on_timeout, net)};
    curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, set_watch);
    curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, net);
    curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timeout);
    curl_multi_setopt(multi, CURLMOPT_TIMERDATA, net);
    net_keep_connections(net, IDLE_CONNECTIONS);
    return net;
}

void net_free(struct net *net)
{
    if (!net)
        return;
    curl_multi_cleanup(net->multi);
    timer_free(net->timer);
    curl_global_cleanup();
    free(net);
}

struct loop *net_loop(struct net *net)
{
    return net->loop;
}

void net_keep_connections(struct net *net, long change)
{
    net->kept_connections += change;
    curl_multi_setopt(net->multi, CURLMOPT_MAXCONNECTS, net->kept_connections);
}

/* A child process must neither reach the engine or the broker through our connections, nor keep them open. */
static int close_on_exec(void *context UNUSED, curl_socket_t socket, curlsocktype purpose UNUSED)
{
    return fcntl(socket, F_SETFD, FD_CLOEXEC) < 0 ? CURL_SOCKOPT_ERROR : CURL_SOCKOPT_OK;
}

static char *describe(const struct endpoint *endpoint)
{
    if (endpoint->unix_path)
        return mem_strdup(endpoint->unix_path);
    return mem_format(strchr(endpoint->host, ':') ? "[%s]:%d" : "%s:%d", endpoint->host, endpoint->port);
}

static void set_pem(CURL *curl, CURLoption option, struct slice pem)
{
    struct curl_blob blob = {(void *)pem.data, pem.size, CURL_BLOB_COPY};

    if (pem.size > 0)
        curl_easy_setopt(curl, option, &blob);
}

static void set_security(CURL *curl, const struct endpoint *endpoint)
{
    set_pem(curl, CURLOPT_CAINFO_BLOB, endpoint->ca_pem);
    set_pem(curl, CURLOPT_SSLCERT_BLOB, endpoint->cert_pem);
    set_pem(curl, CURLOPT_SSLKEY_BLOB, endpoint->key_pem);
    if (endpoint->ca_file || endpoint->ca_pem.size > 0) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, endpoint->ca_file);
        curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    }
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, endpoint->unverified ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, endpoint->unverified ? 0L : 2L);
    curl_easy_setopt(curl, CURLOPT_SSLCERT, endpoint->cert_file);
    curl_easy_setopt(curl, CURLOPT_SSLKEY, endpoint->key_file);
    curl_easy_setopt(curl, CURLOPT_SSL_ENABLE_ALPN, 0L);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_SOCKOPTFUNCTION, close_on_exec);
}

static void set_patience(CURL *curl)
{
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT_MS, (long)CONNECT_TIMEOUT_MS);
    curl_easy_setopt(curl, CURLOPT_TCP_NODELAY, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)KEEPALIVE_IDLE_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)KEEPALIVE_INTERVAL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Otherwise ending a transfer blocks until its name lookup returns. */
    curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
}

void transfer_begin(struct transfer *transfer, struct net *net, const struct endpoint *endpoint,
                    const char *path, transfer_callback *done)
{
    CURL *curl = curl_easy_init();

    *transfer = (struct transfer){.net = net, .curl = curl, .done = done, .peer = describe(endpoint)};

    AUTO_FREE char *url = mem_format("%s://%s%s", endpoint->tls ? "https" : "http",
                                     endpoint->unix_path ? "localhost" : transfer->peer, path);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, endpoint->unix_path);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_PRIVATE, transfer);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
    set_security(curl, endpoint);
    set_patience(curl);
    if (curl_multi_add_handle(net->multi, curl) != CURLM_OK)
        abort(); /* out of memory */
}

void transfer_end(struct transfer *transfer)
{
    if (!transfer->curl)
        return;
    curl_multi_remove_handle(transfer->net->multi, transfer->curl);
    curl_easy_cleanup(transfer->curl);
    free(transfer->peer);
    transfer->curl = NULL;
    transfer->peer = NULL;
}
