/* A workspace is a party that takes one sandbox, once, and lasts until it is closed. */
#include "sandbox/pool_private.h"

enum {
    RESERVE_DIVISOR = 8 /* this fraction of the containers is for calls with no session */
};

bool workspace_has_room(struct pool *pool, const struct rule *rule, struct error *err)
{
    size_t limit = pool->settings.max_containers - pool->settings.max_containers / RESERVE_DIVISOR;
    const struct group *group;

    HASH_FIND_STR(pool->groups, rule->session_spec->digest, group);
    if (pool->workspaces < limit && (!group || group->workspaces < (size_t)group->spec->max_containers))
        return true;
    return error_set(err, ERROR_NO_CAPACITY,
                     "worker %s has no room for another session: end one with `session_close`, try again "
                     "later, or raise `max_containers`",
                     pool->settings.worker);
}

struct workspace *workspace_open(struct pool *pool, const struct rule *rule, const char *name,
                                 workspace_lost *lost, void *context, struct error *err)
{
    if (!workspace_has_room(pool, rule, err))
        return NULL;

    struct spec *spec = spec_for_session(rule->session_spec, name);
    struct group *home = pool_find_group(pool, rule->session_spec, rule->key, err);
    struct group *group = home ? pool_find_group(pool, spec, rule->key, err) : NULL;

    spec_unref(spec);
    if (!group)
        return NULL;

    struct workspace *workspace = mem_alloc(sizeof(*workspace));

    *workspace = (struct workspace){
        .party = party_find(group, slice_of(name)), .home = home, .lost = lost, .context = context};
    workspace->party->workspace = workspace;
    home->workspaces++;
    pool->workspaces++;
    return workspace;
}

void workspace_request(struct workspace *workspace, struct ticket *ticket, struct call *call)
{
    party_enter_line(workspace->party, ticket, call);
}

bool workspace_is_used(const struct workspace *workspace)
{
    return workspace->is_used;
}

void workspace_close(struct workspace *workspace, const struct error *reason)
{
    struct party *party = workspace->party;
    struct sandbox *sandbox = workspace->sandbox;

    workspace->home->workspaces--;
    party->group->pool->workspaces--;
    party_end_line(party, reason);
    party->workspace = NULL;
    free(workspace);
    if (sandbox)
        sandbox_destroy(sandbox, reason);
    else
        party_release_if_unused(party);
}
