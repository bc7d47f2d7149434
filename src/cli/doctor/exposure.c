/* Whether tool code can get at the pool itself. This is judged from settings: no sandbox is made to try. */
#include "cli/doctor/doctor.h"

#include "net/address.h"

#include <utlist.h>

bool host_is_loopback(const char *host)
{
    union address address;

    return strcmp(host, "::1") == 0 || (address_parse(&address, host, 1) && address_is_loopback(&address));
}

void doors_add(struct doctor *doctor, struct door door)
{
    struct door *copy = mem_alloc(sizeof(*copy));

    *copy = door;
    copy->name = mem_strdup(door.name);
    copy->unix_path = door.unix_path ? mem_strdup(door.unix_path) : NULL;
    LL_APPEND(doctor->doors, copy);
}

void doors_free(struct doctor *doctor)
{
    struct door *door, *next;

    LL_FOREACH_SAFE(doctor->doors, door, next) {
        free(door->name);
        free(door->unix_path);
        free(door);
    }
}

/* Every network leads to the engine's host, even an internal one. Only the host's own has its loopback, but
 * a broker in another container may be sharing that container's. */
static bool leads_to(const char *network_mode, const struct door *door)
{
    if (!door->has_port || strcmp(network_mode, "none") == 0)
        return false;
    return !door->is_loopback_only || strcmp(network_mode, "host") == 0 || strchr(network_mode, ':');
}

void check_exposure(struct doctor *doctor, const struct spec *spec, const char *network_mode)
{
    const struct door *door;
    bool is_exposed = false;

    LL_FOREACH(doctor->doors, door) {
        /* A socket can be used through a read-only mount too. */
        bool is_mounted = door->unix_path && spec_mounts_host_path(spec, door->unix_path);

        if (!is_mounted && !leads_to(network_mode, door))
            continue;

        AUTO_FREE char *way =
            is_mounted ? mem_strdup("a volume") : mem_format("the network `%s`", network_mode);
        AUTO_FREE char *fix =
            mem_format("%s; or %s", door->lock,
                       is_mounted ? "take its socket out of `volumes`" : "give the rule no network");

        report_failure(doctor, "network", fix, "through %s, tool code can use %s, which needs no password",
                       way, door->name);
        is_exposed = true;
    }
    if (strcmp(network_mode, "host") == 0)
        report_warning(doctor, "network", "use `bridge` or a named network",
                       "tool code can reach all that listens on the host's loopback");
    else if (!is_exposed)
        report_ok(doctor, "network", "`%s` leads to no broker that needs no password", network_mode);
}
