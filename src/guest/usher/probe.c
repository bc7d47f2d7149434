#include "guest/usher/probe.h"

#include "base/clock.h"
#include "guest/fs.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>

#define NAME_SERVER "\nnameserver "

enum {
    DNS_PORT = 53,
    PATIENCE_US = 400 * US_PER_MS,
};

/* Begins to connect. Returns false if `host` is no address, or is the pod's own. */
static bool knock(struct pollfd *attempt, const char *host, long port)
{
    struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = four.sin_port};
    bool is_four = inet_pton(AF_INET, host, &four.sin_addr) == 1;

    if (is_four ? ntohl(four.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
                : inet_pton(AF_INET6, host, &six.sin6_addr) != 1 || IN6_IS_ADDR_LOOPBACK(&six.sin6_addr))
        return false;
    *attempt =
        (struct pollfd){socket(is_four ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, 0), POLLOUT, 0};
    if (connect(attempt->fd, is_four ? (struct sockaddr *)&four : (struct sockaddr *)&six,
                is_four ? sizeof(four) : sizeof(six)) < 0 &&
        errno != EINPROGRESS)
        fs_close(&attempt->fd);
    return true;
}

static char *find_name_server(void)
{
    AUTO_BUF struct buf settings = {0};

    buf_append_byte(&settings, '\n');
    fs_read_file("/etc/resolv.conf", &settings);

    const char *line = strstr(buf_text(&settings), NAME_SERVER);
    const char *address = line ? line + strlen(NAME_SERVER) : "";

    return mem_format("%.*s", (int)strcspn(address, " \t\r\n"), address);
}

/* A plugin may drop a packet or reject it, so only a connection that is made counts. Closes the attempt. */
static bool is_answered(struct pollfd *attempt, int64_t deadline_us)
{
    int wait_ms = (int)(MAX(deadline_us - clock_now_us(), 0) / US_PER_MS);
    bool is_connected = attempt->fd >= 0 && poll(attempt, 1, wait_ms) == 1 && attempt->revents == POLLOUT;

    setsockopt(attempt->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    fs_close(&attempt->fd);
    return is_connected;
}

bool probe_is_cut_off(struct error *err)
{
    const char *api = getenv("KUBERNETES_SERVICE_HOST") ?: "";
    AUTO_FREE char *name_server = find_name_server();
    struct pollfd attempts[] = {{.fd = -1}, {.fd = -1}};
    bool knows_api = knock(&attempts[0], api, strtol(getenv("KUBERNETES_SERVICE_PORT") ?: "443", NULL, 10));
    bool knows_name_server = knock(&attempts[1], name_server, DNS_PORT);
    int64_t deadline_us = clock_now_us() + PATIENCE_US;
    bool reaches_api = is_answered(&attempts[0], deadline_us);
    bool reaches_name_server = is_answered(&attempts[1], deadline_us);

    if (!knows_api && !knows_name_server)
        return error_set(err, ERROR_SANDBOX,
                         "the pod was told of no address by which to test that it is offline");
    return (!reaches_api && !reaches_name_server) ||
           error_set(
               err, ERROR_SANDBOX,
               "the pod should have no network, but it can reach %s: the cluster needs a network plugin "
               "that enforces NetworkPolicy; or, to allow a network, set `network_mode` to `cluster`",
               reaches_api ? api : name_server);
}
