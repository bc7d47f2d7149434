/* Who may use a route. Loopback alone is no defence, because any web page can make the browser connect there.
 */
#include "net/http_server_private.h"

#include <openssl/crypto.h>
#include <strings.h>

/* The time that this takes depends on the length of `given` alone. */
static bool is_same_secret(struct slice given, struct slice secret)
{
    bool same_size = given.size == secret.size;

    return (CRYPTO_memcmp(given.data, same_size ? secret.data : given.data, given.size) == 0) & same_size;
}

static bool bears_token(const char *authorization, const char *token)
{
    static const char scheme[] = "Bearer ";

    if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;

    const char *given = authorization + strlen(scheme);

    return is_same_secret(slice_of(given + strspn(given, " ")), slice_of(token));
}

/* A page whose own name was pointed at 127.0.0.1 counts as the same origin, but still sends that name. */
static bool names_loopback(const char *host)
{
    union address address;

    return !host || (address_parse(&address, host, 0) && address_is_loopback(&address));
}

/* A browser adds these to a POST, and no page can take them away. */
static bool comes_from_page(const struct http_connection *connection)
{
    return http_header_of(connection, "Origin") || http_header_of(connection, "Sec-Fetch-Site");
}

int http_check_access(const struct http_connection *connection, const struct http_route *route,
                      struct error *err)
{
    const char *token = connection->server->settings->token;

    if (route->open)
        return HTTP_OK;
    if (token && !bears_token(http_header_of(connection, "Authorization"), token)) {
        error_set(
            err, ERROR_FORBIDDEN,
            "the token is missing or wrong: send the worker's `http.token` as `Authorization: Bearer TOKEN`");
        return HTTP_UNAUTHORIZED;
    }
    if (!token && !names_loopback(http_header_of(connection, "Host"))) {
        error_set(err, ERROR_FORBIDDEN,
                  "`Host` must be localhost or a loopback address; to use another name, set `http.token`");
        return HTTP_FORBIDDEN;
    }
    if (strcmp(route->method, "GET") != 0 && comes_from_page(connection)) {
        error_set(
            err, ERROR_FORBIDDEN,
            "web pages may not run calls: send the request with no `Origin` or `Sec-Fetch-Site` header");
        return HTTP_FORBIDDEN;
    }
    return HTTP_OK;
}
