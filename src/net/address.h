/* Socket addresses as text. No name is ever looked up, and the only one known is `localhost`. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Reads 127.0.0.1:9000, [::1]:9000 or localhost:9000. A negative `default_port` means one must be given. */
bool address_parse(union address *address, const char *text, int default_port);

/* In the form that address_parse() reads, to free(). */
char *address_format(const union address *address);

bool address_is_loopback(const union address *address);
