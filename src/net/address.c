#include "net/address.h"

#include "base/memory.h"

#include <arpa/inet.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

/* Negative unless `suffix` is a colon and a port. */
static long parse_port(const char *suffix)
{
    const char *digits = suffix + 1;

    if (*suffix != ':' || !*digits || digits[strspn(digits, "0123456789")])
        return -1;
    return strtol(digits, NULL, 10);
}

bool address_parse(union address *address, const char *text, int default_port)
{
    bool bracketed = text[0] == '[';
    size_t length = strcspn(text + bracketed, bracketed ? "]" : ":");
    const char *end = text + bracketed + length;
    char host[INET6_ADDRSTRLEN] = "";

    if (length >= sizeof(host) || (bracketed && *end != ']'))
        return false;
    memcpy(host, text + bracketed, length);

    long port = end[bracketed] ? parse_port(end + bracketed) : default_port;

    if (port < 0 || port > UINT16_MAX)
        return false;
    if (bracketed) {
        address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)};
        return inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1;
    }
    address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    return inet_pton(AF_INET, strcasecmp(host, "localhost") ? host : "127.0.0.1", &address->v4.sin_addr) == 1;
}

char *address_format(const union address *address)
{
    char host[INET6_ADDRSTRLEN];

    if (address->any.sa_family == AF_INET6)
        return mem_format("[%s]:%d", inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
                          ntohs(address->v6.sin6_port));
    return mem_format("%s:%d", inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
                      ntohs(address->v4.sin_port));
}

bool address_is_loopback(const union address *address)
{
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}
