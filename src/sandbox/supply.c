/* Which containers to start, and which to let go. Every start makes a spare, for whoever needs it first. */
#include "sandbox/pool_private.h"

#include "base/clock.h"

enum {
    STARTS_BEFORE_REFUSING = 3, /* one can fail by bad luck, as when someone removes the container */
    FIRST_BACKOFF_US = 100 * US_PER_MS,
    LONGEST_BACKOFF_US = 1000 * US_PER_MS,

    /* A start that takes longer is waiting for its image, and is not loading the engine. */
    SLOW_START_US = 3000 * US_PER_MS,
};

/* Starting is mostly CPU work, so more at once would only make each take longer. */
static size_t starts_at_once(const struct group *group)
{
    return group->runtime->most_starts ?: 2 * (size_t)MAX(group->runtime->cores, 1);
}

static bool is_backing_off(const struct group *group, int64_t now_us)
{
    return now_us - group->failed_at_us <
           MIN((int64_t)FIRST_BACKOFF_US * MAX(group->failures, 1), LONGEST_BACKOFF_US);
}

bool supply_is_broken(const struct group *group, int64_t now_us)
{
    bool is_bad_luck = group->failure.kind == ERROR_SANDBOX;

    return group->failures >= (is_bad_luck ? STARTS_BEFORE_REFUSING : 1) &&
           group->runtime->state == RUNTIME_UP && is_backing_off(group, now_us);
}

static bool may_start(const struct group *group, int64_t now_us)
{
    return group->runtime->state == RUNTIME_UP && !is_backing_off(group, now_us) &&
           group->count[SANDBOX_STARTING] < (group->failures > 0 ? 1 : starts_at_once(group));
}

static bool group_is_full(const struct group *group)
{
    return group->total >= (size_t)group->spec->max_containers;
}

static bool has_room(const struct group *group)
{
    return !group_is_full(group) && group->pool->total < group->pool->settings.max_containers;
}

static bool is_idle(const struct sandbox *sandbox)
{
    return (sandbox->state == SANDBOX_SPARE || sandbox->state == SANDBOX_SERVING) && sandbox->running == 0;
}

static bool is_workspace(const struct sandbox *sandbox)
{
    return sandbox->party && sandbox->party->workspace;
}

/* Spares go first, since they hold nothing of anyone's; then the one idle for longest. */
static struct sandbox *choose_victim(struct pool *pool, const struct group *within, int64_t idle_before_us)
{
    struct sandbox *victim = NULL;
    struct sandbox *sandbox;

    DL_FOREACH2(pool->sandboxes, sandbox, all_next) {
        if (!is_idle(sandbox) || is_workspace(sandbox) || (within && sandbox->group != within))
            continue;
        if (sandbox->state == SANDBOX_SPARE)
            return sandbox;
        if (sandbox->since_us <= idle_before_us && (!victim || sandbox->since_us < victim->since_us))
            victim = sandbox;
    }
    return victim;
}

/* Frees a place for `party`, unless as many are being freed as could be filled at once. */
static void make_room(struct party *party, size_t wanted, int64_t now_us)
{
    struct group *group = party->group;
    struct pool *pool = group->pool;
    bool within = group_is_full(group);
    bool starving = party->serving == 0;

    if ((within ? group->count : pool->count)[SANDBOX_DYING] >= MIN(wanted, starts_at_once(group)))
        return;

    struct sandbox *victim =
        choose_victim(pool, within ? group : NULL, starving ? now_us : now_us - FAIRNESS_US);

    if (victim)
        sandbox_destroy(victim, NULL);
    else if (starving && now_us - party->moved_at_us > FAIRNESS_US)
        *(within ? &group->wants_room : &pool->wants_room) = true;
}

static void supply_party(struct party *party, int64_t now_us)
{
    struct group *group = party->group;

    group->promised += party_shortfall(party, now_us);
    while (group->promised > group->count[SANDBOX_STARTING] && may_start(group, now_us) && has_room(group))
        sandbox_start(group, now_us);
    if (group->promised > group->count[SANDBOX_STARTING] && may_start(group, now_us) &&
        party_shortfall(party, now_us) > 0)
        make_room(party, group->promised - group->count[SANDBOX_STARTING], now_us);
}

/* Only a session is told why. */
static void let_go(struct sandbox *sandbox, const char *why)
{
    struct error reason;

    error_set(&reason, ERROR_SANDBOX, "%s", why);
    sandbox_destroy(sandbox, &reason);
}

void supply_balance(struct pool *pool, int64_t now_us)
{
    struct sandbox *sandbox;
    struct party *party;

    if (pool->count[SANDBOX_RETIRING] > 0)
        DL_FOREACH2(pool->sandboxes, sandbox, all_next)
            if (sandbox->state == SANDBOX_RETIRING && sandbox->running == 0)
                let_go(sandbox, "its container stopped answering");

    pool->wants_room = false;
    DL_FOREACH(pool->line, party) {
        party->group->promised = 0;
        party->group->wants_room = false;
    }
    DL_FOREACH(pool->line, party)
        supply_party(party, now_us);
}

static int64_t idle_ttl_us(const struct group *group)
{
    return group->is_superseded ? 0 : (int64_t)(group->spec->idle_ttl_seconds * US_PER_SECOND);
}

bool supply_is_in_use(const struct group *group, int64_t now_us)
{
    /* What was made for one session is of no use to the next. */
    return group->parties || (!group->spec->pattern && group->active_at_us > 0 &&
                              now_us - group->active_at_us < idle_ttl_us(group));
}

void supply_spares(struct pool *pool, int64_t now_us)
{
    const struct sandbox *sandbox;
    size_t starting = 0;

    if (!pool->settings.resident)
        return;
    DL_FOREACH2(pool->sandboxes, sandbox, all_next)
        starting += sandbox->state == SANDBOX_STARTING && now_us - sandbox->since_us < SLOW_START_US;

    /* A place that comes free while the pool is nearly full is left for a call that needs it. */
    size_t ceiling = pool->line ? pool->settings.max_containers * 3 / 4 : pool->settings.max_containers;

    for (struct group *group = pool->groups; group; group = group->hh.next) {
        while (group->count[SANDBOX_SPARE] + group->count[SANDBOX_STARTING] < (size_t)group->spec->spares &&
               group->failures == 0 && !group->is_superseded && supply_is_in_use(group, now_us) &&
               may_start(group, now_us) && has_room(group) && pool->total < ceiling &&
               starting < starts_at_once(group)) {
            sandbox_start(group, now_us);
            starting++;
        }
    }
}

static bool has_expired(const struct sandbox *sandbox, int64_t now_us)
{
    const struct group *group = sandbox->group;
    bool wanted = sandbox->state == SANDBOX_SPARE && !group->is_superseded &&
                  (group->spec->pattern || group->count[SANDBOX_SPARE] <= (size_t)group->spec->spares);

    if (!is_idle(sandbox) || (sandbox->party && sandbox->party->waiting > 0))
        return false;
    if (is_workspace(sandbox))
        return now_us - MAX(sandbox->since_us, channel_background_end_us(sandbox->channel)) >=
               (int64_t)(group->spec->session_ttl_seconds * US_PER_SECOND);
    return wanted ? !supply_is_in_use(group, now_us) : now_us - sandbox->since_us >= idle_ttl_us(group);
}

void supply_expire(struct pool *pool, int64_t now_us)
{
    struct sandbox *sandbox;

    DL_FOREACH2(pool->sandboxes, sandbox, all_next)
        if (has_expired(sandbox, now_us))
            let_go(sandbox, "it was idle for `session_ttl_seconds`");
}
