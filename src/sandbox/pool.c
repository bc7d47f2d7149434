/* Lines of waiting calls, and their placement. */
#include "sandbox/pool_private.h"

#include "base/clock.h"

enum {
    SOON_MS = 10,
    HOUSEKEEPING_MS = 250,
    STALL_US = 1000 * US_PER_MS,
};

struct group *pool_find_group(struct pool *pool, struct spec *spec, const char *rule, struct error *err)
{
    struct group *group;

    HASH_FIND_STR(pool->groups, spec->digest, group);
    if (group)
        return group;

    struct runtime *runtime = engines_get(&pool->engines, spec, err);

    if (!runtime) {
        err->kind = ERROR_SANDBOX;
        return NULL;
    }
    group = mem_alloc(sizeof(*group));
    group->pool = pool;
    group->spec = spec_ref(spec);
    group->rule = mem_strdup(rule);
    group->runtime = runtime;
    HASH_ADD_KEYPTR(hh, pool->groups, group->spec->digest, strlen(group->spec->digest), group);
    return group;
}

struct party *party_find(struct group *group, struct slice key)
{
    struct party *party;

    HASH_FIND(hh, group->parties, key.data, key.size, party);
    if (party)
        return party;
    party = mem_alloc(sizeof(*party) + key.size);
    party->group = group;
    memcpy(party->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, group->parties, party->key, key.size, party);
    return party;
}

/* A warm sandbox is for one user of one tenant. A clean one is wiped, so a tenant's users take turns in it.
 * An ephemeral one is never shared, so its callers can all stand in one line. */
static struct party *party_for(struct group *group, const char *tenant, const char *user)
{
    AUTO_BUF struct buf key = {0};

    buf_append_text(&key, group->spec->mode == MODE_EPHEMERAL ? NULL : tenant);
    buf_append_byte(&key, '\0');
    buf_append_text(&key, group->spec->mode == MODE_WARM ? user : NULL);
    return party_find(group, buf_slice(&key));
}

void party_release_if_unused(struct party *party)
{
    if (party->waiting > 0 || party->owned > 0 || party->workspace)
        return;
    HASH_DEL(party->group->parties, party);
    free(party);
}

size_t party_shortfall(const struct party *party, int64_t now_us)
{
    const struct spec *spec = party->group->spec;
    struct capacity capacity = {
        .cores = MAX(party->group->runtime->cores, 1),
        .cores_per_container = (double)spec->nano_cpus / 1e9,
        .slots_per_container = (size_t)spec->calls_per_container,
    };
    struct demand demand = {party->serving, party->asleep, party->waiting, now_us - party->moved_at_us};

    if (party->workspace)
        return party->workspace->is_used ? 0 : 1;
    return spec->mode == MODE_EPHEMERAL ? party->waiting : sizing_shortfall(&capacity, &demand);
}

static struct call *leave_line(struct party *party, struct ticket *ticket)
{
    DL_DELETE(party->tickets, ticket);
    ticket->party = NULL;
    if (--party->waiting == 0)
        DL_DELETE(party->group->pool->line, party);
    return ticket->call;
}

void party_enter_line(struct party *party, struct ticket *ticket, struct call *call)
{
    struct pool *pool = party->group->pool;

    *ticket = (struct ticket){.call = call, .party = party, .issued_at_us = clock_now_us()};
    party->group->active_at_us = ticket->issued_at_us;
    if (call->is_urgent)
        DL_PREPEND(party->tickets, ticket);
    else
        DL_APPEND(party->tickets, ticket);
    if (party->waiting++ == 0) {
        party->moved_at_us = ticket->issued_at_us;
        DL_APPEND(pool->line, party);
    }
    pool_changed(pool);
}

void party_end_line(struct party *party, const struct error *reason)
{
    while (party->tickets) {
        struct call *call = leave_line(party, party->tickets);

        call->events->ended(call, reason);
    }
}

static void refuse_party(struct party *party, const struct error *err)
{
    while (party->tickets) {
        struct call *call = leave_line(party, party->tickets);

        call->events->refused(call, err);
    }
    party_release_if_unused(party);
}

/* The oldest sandbox with a free slot, so that the youngest are the ones to fall idle; else a spare. */
static struct sandbox *find_room(struct party *party, int64_t now_us)
{
    struct group *group = party->group;
    struct sandbox *sandbox;

    DL_FOREACH(party->sandboxes, sandbox)
        if (sandbox_has_room(sandbox, party->tickets->call))
            return sandbox;
    sandbox = group->spares;
    if (!sandbox || party_shortfall(party, now_us) == 0)
        return NULL;
    sandbox_assign(sandbox, party);
    return sandbox;
}

static void serve(struct party *party, int64_t now_us)
{
    struct pool *pool = party->group->pool;
    const struct runtime *runtime = party->group->runtime;
    size_t owned = party->owned;

    if (runtime->state == RUNTIME_DOWN && !pool->settings.resident) {
        struct error err = runtime->outage;

        err.kind = ERROR_SANDBOX;
        refuse_party(party, &err);
        return;
    }

    if (!party->workspace && party->serving == 0 && pool->workspaces >= pool->settings.max_containers) {
        struct error err;

        error_set(&err, ERROR_NO_CAPACITY,
                  "sessions hold every container of worker %s: try again later, or raise `max_containers`",
                  pool->settings.worker);
        refuse_party(party, &err);
        return;
    }

    if (party->serving == 0 && !party->group->spares && supply_is_broken(party->group, now_us)) {
        refuse_party(party, &party->group->failure);
        return;
    }

    /* An engine that is going down may still have containers, but not for long. */
    for (struct sandbox *sandbox;
         party->tickets && runtime->state == RUNTIME_UP && (sandbox = find_room(party, now_us));) {
        bool was_ready = sandbox->ready_at_us <= party->tickets->issued_at_us;
        struct call *call = leave_line(party, party->tickets);

        pool->settings.stats->hits += was_ready;
        pool->settings.stats->misses += !was_ready;
        call->run.flags = party->tickets ? call->run.flags | RUN_BUSY : call->run.flags & ~(uint64_t)RUN_BUSY;
        party->moved_at_us = now_us;
        sandbox_place(sandbox, call);
    }

    /* Parties take turns at new containers. */
    if (party->tickets && party->owned > owned) {
        DL_DELETE(pool->line, party);
        DL_APPEND(pool->line, party);
    }
}

static void free_group(struct group *group)
{
    HASH_DEL(group->pool->groups, group);
    spec_unref(group->spec);
    free(group->rule);
    free(group);
}

static void free_unused_groups(struct pool *pool, int64_t now_us)
{
    struct group *group;
    struct group *next;

    HASH_ITER(hh, pool->groups, group, next)
        if (group->total == 0 && group->workspaces == 0 && !supply_is_in_use(group, now_us))
            free_group(group);
}

static void finish_closing(struct pool *pool)
{
    struct pool_settings settings = pool->settings;
    struct group *group;
    struct group *next;

    HASH_ITER(hh, pool->groups, group, next)
        free_group(group);
    engines_close(&pool->engines);
    free(pool);
    settings.closed(settings.context);
}

static void balance(void *context)
{
    struct pool *pool = context;
    int64_t now_us = clock_now_us();
    struct party *party;
    struct party *next;

    if (pool->closing) {
        if (pool->total == 0)
            finish_closing(pool);
        return;
    }

    size_t spares = pool->count[SANDBOX_SPARE];

    DL_FOREACH_SAFE(pool->line, party, next)
        serve(party, now_us);
    supply_balance(pool, now_us);

    /* A spare is replaced a moment later, so that the start does not slow the call that took it. */
    if ((pool->line || pool->count[SANDBOX_SPARE] < spares) && !timer_is_set(pool->soon))
        timer_start(pool->soon, SOON_MS);
}

void pool_changed(struct pool *pool)
{
    loop_defer(pool->loop, &pool->balance);
}

static void look_again(void *context)
{
    struct pool *pool = context;

    balance(pool);
    supply_spares(pool, clock_now_us());
}

static void keep_house(void *context)
{
    struct pool *pool = context;
    int64_t now_us = clock_now_us();
    struct sandbox *sandbox;

    DL_FOREACH2(pool->sandboxes, sandbox, all_next)
        if (sandbox->state != SANDBOX_DYING)
            channel_keep_alive(sandbox->channel, now_us);
    supply_expire(pool, now_us);
    free_unused_groups(pool, now_us);
    look_again(pool);
}

static void on_engine_change(void *context)
{
    struct pool *pool = context;

    if (pool->closing)
        return;
    timer_start(pool->soon, 0);
    pool->settings.engines_changed(pool->settings.context);
}

struct pool *pool_new(struct net *net, const struct pool_settings *settings)
{
    struct pool *pool = mem_alloc(sizeof(*pool));

    pool->loop = net_loop(net);
    pool->settings = *settings;
    pool->engines = (struct engines){
        .net = net, .worker = settings->worker, .changed = on_engine_change, .context = pool};
    pool->balance = (struct deferred){.run = balance, .context = pool};
    pool->soon = timer_new(pool->loop, look_again, pool);
    pool->housekeeping = timer_new(pool->loop, keep_house, pool);
    timer_repeat(pool->housekeeping, HOUSEKEEPING_MS);
    return pool;
}

void pool_supersede(struct pool *pool)
{
    pool->prepared_spares = 0;
    for (struct group *group = pool->groups; group; group = group->hh.next)
        group->is_superseded = true;
    engines_supersede(&pool->engines);
}

static bool has_groups_on(const struct runtime *runtime, const void *context)
{
    const struct pool *pool = context;

    for (const struct group *group = pool->groups; group; group = group->hh.next)
        if (group->runtime == runtime)
            return true;
    return false;
}

void pool_leave_superseded(struct pool *pool)
{
    engines_close_superseded(&pool->engines, has_groups_on, pool);
}

static void keep_group(struct pool *pool, const struct spec *spec)
{
    struct group *group;

    HASH_FIND_STR(pool->groups, spec->digest, group);
    if (group)
        group->is_superseded = false;
}

static bool prepare(struct pool *pool, struct spec *spec, const char *rule, struct error *err)
{
    struct group *group = pool_find_group(pool, spec, rule, err);

    if (!group)
        return false;
    engines_keep(&pool->engines, group->runtime);

    /* A policy with hundreds of specs must not fill the pool before its first call. */
    if (group->active_at_us == 0 && pool->prepared_spares <= pool->settings.max_containers / 4) {
        pool->prepared_spares += (size_t)group->spec->spares;
        group->active_at_us = clock_now_us();
    }
    return true;
}

/* A rule that names a `workdir` is likely to be meant for sessions. */
bool pool_prepare(struct pool *pool, const struct rule *rule, struct error *err)
{
    keep_group(pool, rule->spec);
    keep_group(pool, rule->session_spec);
    return prepare(pool, rule->spec, rule->key, err) &&
           (!rule->spec->workdir || prepare(pool, rule->session_spec, rule->key, err));
}

bool pool_request(struct pool *pool, struct ticket *ticket, struct call *call, const struct rule *rule,
                  const char *tenant, const char *user, struct error *err)
{
    if (spec_needs_session(rule->spec))
        return error_set(
            err, ERROR_BAD_ENVELOPE,
            "the rule `%s` gives each session a volume of its own, so its calls need a `session_id`",
            rule->key);

    struct group *group = pool_find_group(pool, rule->spec, rule->key, err);

    if (group)
        party_enter_line(party_for(group, tenant, user), ticket, call);
    return group;
}

void pool_withdraw(struct ticket *ticket)
{
    struct party *party = ticket->party;

    if (!party)
        return;
    leave_line(party, ticket);
    party_release_if_unused(party);
}

bool pool_is_engine_down(const struct ticket *ticket)
{
    return ticket->party->group->runtime->state == RUNTIME_DOWN;
}

bool pool_is_stalled(const struct ticket *ticket, int64_t now_us)
{
    const struct group *group = ticket->party->group;
    bool growing = group->spec->mode != MODE_EPHEMERAL && group->failures == 0 &&
                   now_us - group->started_at_us < STALL_US;

    return now_us - ticket->issued_at_us > STALL_US && !growing;
}

struct container_counts pool_count_containers(const struct pool *pool)
{
    struct container_counts counts = {.starting = pool->count[SANDBOX_STARTING],
                                      .stopping = pool->count[SANDBOX_DYING]};
    const struct sandbox *sandbox;

    DL_FOREACH2(pool->sandboxes, sandbox, all_next)
        counts.busy += sandbox->state != SANDBOX_DYING && sandbox->running > 0;
    counts.idle = pool->total - counts.starting - counts.stopping - counts.busy;
    return counts;
}

size_t pool_count_engines(const struct pool *pool, enum runtime_state state)
{
    return engines_count(&pool->engines, state);
}

void pool_close(struct pool *pool, const struct error *reason)
{
    struct sandbox *sandbox;

    pool->closing = true;
    timer_free(pool->soon);
    timer_free(pool->housekeeping);
    DL_FOREACH2(pool->sandboxes, sandbox, all_next)
        if (sandbox->state != SANDBOX_DYING)
            sandbox_destroy(sandbox, reason);
    while (pool->line) {
        struct party *party = pool->line;

        party_end_line(party, reason);
        party_release_if_unused(party);
    }
    pool_changed(pool);
}
