/* What a `session_id` changes in the routing of a call. */
#include "worker/worker_private.h"

#include "config/remote.h"

/* A worker's sessions are all in one pool: the one that `session_close` is forwarded to, or else its own. */
static const struct rule *far_keeper(const struct policy *policy)
{
    const struct envelope closing = {.tool = (char *)builtin_traits(BUILTIN_SESSION_CLOSE)->name};
    struct route route;
    struct error err;
    const struct rule *rule = policy_route(policy, &closing, &route, &err) ? route.target : NULL;

    route_free(&route);
    return rule && rule_forwards(rule) ? rule : NULL;
}

static const char *pool_of(const struct rule *rule)
{
    return rule && rule_forwards(rule) ? rule->spec->remote->identity : "";
}

static bool route_in_session(struct job *job, struct error *err)
{
    const struct rule *keeper = far_keeper(job->policy);
    const struct rule *own = job->route.target;

    if (keeper && builtin_follows_session(job->route.builtin) && own)
        job->route.target = keeper;
    else if (keeper && !own)
        return false;
    else if (strcmp(pool_of(own), pool_of(keeper)) != 0)
        return error_set(err, ERROR_SESSION_CONFLICT,
                         "the rule `%s` runs calls in one pool, and sessions are kept in another, where "
                         "`session_close` goes: route the two alike, or leave `session_id` out",
                         own->key);
    job->is_in_session = !keeper;
    return keeper || worker_has_store(job->worker, "`session_id`", err);
}

bool session_route(struct job *job, struct error *err)
{
    bool routed = policy_route(job->policy, &job->envelope, &job->route, err);
    enum builtin builtin = job->route.builtin;

    if (job->envelope.session_id)
        return (routed || (err->kind == ERROR_NO_RULE && builtin_follows_session(builtin))) &&
               route_in_session(job, err);
    if (builtin_traits(builtin)->purpose == BUILTIN_FOR_SESSION)
        return error_set(err, ERROR_BAD_ENVELOPE,
                         "`%s` needs the `session_id` of the session it is meant for", job->route.tool);
    return routed;
}

bool session_check_rule(const struct job *job, struct error *err)
{
    struct route route;

    if (job->route.target)
        return true;
    policy_route(job->policy, &job->envelope, &route, err);
    route_free(&route);
    return false;
}
