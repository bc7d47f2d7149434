/* One container's life in the pool: starting, spare, serving, retiring, dying. */
#include "sandbox/pool_private.h"

#include "base/clock.h"
#include "base/log.h"

/* Keeps the lists and counts in step with the state. */
static void become(struct sandbox *sandbox, enum sandbox_state state)
{
    struct group *group = sandbox->group;

    if (sandbox->state == SANDBOX_SPARE)
        DL_DELETE(group->spares, sandbox);
    if (sandbox->state == SANDBOX_SERVING) {
        DL_DELETE(sandbox->party->sandboxes, sandbox);
        sandbox->party->serving--;
        sandbox->party->asleep -= sandbox->asleep;
    }
    group->count[sandbox->state]--;
    group->pool->count[sandbox->state]--;

    sandbox->state = state;

    group->count[state]++;
    group->pool->count[state]++;
    if (state == SANDBOX_SPARE)
        DL_APPEND(group->spares, sandbox);
    if (state == SANDBOX_SERVING) {
        DL_APPEND(sandbox->party->sandboxes, sandbox);
        sandbox->party->serving++;
    }
}

void sandbox_assign(struct sandbox *spare, struct party *party)
{
    spare->party = party;
    spare->assigned_at_us = clock_now_us();
    party->owned++;
    if (party->workspace) {
        party->workspace->sandbox = spare;
        party->workspace->is_used = true;
    }
    become(spare, party->group->spec->mode == MODE_EPHEMERAL ? SANDBOX_RETIRING : SANDBOX_SERVING);
}

/* The guest holds what it has yet to echo, within its memory limit. So the larger pings are, the fewer. */
static bool takes_another_ping(const struct sandbox *sandbox, const struct call *ping)
{
    return sandbox->pings < CHANNEL_MAX_PINGS && sandbox->pings * ping->request.size < FRAME_WINDOW_BYTES;
}

/* A ping takes no slot, but goes where one is free: a busy guest may be short of CPU. */
bool sandbox_has_room(const struct sandbox *sandbox, const struct call *call)
{
    return sandbox->running - sandbox->pings < channel_slot_count(sandbox->group->spec, call->is_urgent) &&
           (!call_is_ping(call) || takes_another_ping(sandbox, call));
}

void sandbox_place(struct sandbox *sandbox, struct call *call)
{
    sandbox->running++;
    sandbox->pings += call_is_ping(call);
    channel_place(sandbox->channel, call);
}

void sandbox_destroy(struct sandbox *sandbox, const struct error *reason)
{
    struct party *party = sandbox->party;
    struct workspace *workspace = NULL;

    become(sandbox, SANDBOX_DYING);
    if (party) {
        workspace = party->workspace;
        sandbox->party = NULL;
        party->owned--;
        party_release_if_unused(party);
    }
    channel_close(sandbox->channel, reason);
    if (workspace) {
        workspace->sandbox = NULL;
        workspace->lost(workspace->context, reason);
    }
}

static void on_ready(void *context)
{
    struct sandbox *sandbox = context;
    struct group *group = sandbox->group;

    if (group->failures > 0)
        log_info("rule `%s`: containers start again", group->rule);
    group->failures = 0;
    group->started_at_us = sandbox->since_us = sandbox->ready_at_us = clock_now_us();
    become(sandbox, SANDBOX_SPARE);
    pool_changed(group->pool);
}

/* At a limit, the first sandbox to come free gives way to those who have waited long; but not before it has
 * had a turn worth its start, or a crowded pool would start a container for every call. */
static bool gives_way(struct sandbox *sandbox, int64_t now_us)
{
    struct group *group = sandbox->group;
    bool *wanted = group->wants_room ? &group->wants_room : &group->pool->wants_room;

    if (!*wanted || sandbox->party->workspace || now_us - sandbox->assigned_at_us < FAIRNESS_US)
        return false;
    *wanted = false;
    return true;
}

static void on_vacated(void *context, bool was_ping)
{
    struct sandbox *sandbox = context;
    struct group *group = sandbox->group;

    group->active_at_us = sandbox->since_us = clock_now_us();
    sandbox->running--;
    sandbox->pings -= was_ping;
    if (sandbox->state == SANDBOX_SERVING && gives_way(sandbox, sandbox->since_us))
        become(sandbox, SANDBOX_RETIRING);
    pool_changed(group->pool);
}

static void on_dozed(void *context, bool asleep)
{
    struct sandbox *sandbox = context;
    size_t change = asleep ? 1 : (size_t)-1;

    sandbox->asleep += change;
    if (sandbox->state == SANDBOX_SERVING)
        sandbox->party->asleep += change;
    pool_changed(sandbox->group->pool);
}

static void on_spoiled(void *context)
{
    struct sandbox *sandbox = context;

    become(sandbox, SANDBOX_RETIRING);
    pool_changed(sandbox->group->pool);
}

static void note_failed_start(struct sandbox *sandbox, const struct error *err)
{
    struct group *group = sandbox->group;
    bool news = sandbox->since_us >= group->failed_at_us; /* starts made side by side count as one */

    group->failed_at_us = clock_now_us();
    if (err->kind == ERROR_UNAVAILABLE)
        return;
    if (group->failures == 0 || (news && err->kind != group->failure.kind))
        log_error("rule `%s`: %s", group->rule, err->message);
    group->failures += news || group->failures == 0;
    group->failure = *err;
}

static void on_failed(void *context, const struct error *err)
{
    struct sandbox *sandbox = context;
    struct pool_stats *stats = sandbox->group->pool->settings.stats;

    stats->failed_starts += sandbox->state == SANDBOX_STARTING;
    stats->losses += sandbox->state != SANDBOX_STARTING;
    if (sandbox->state == SANDBOX_STARTING)
        note_failed_start(sandbox, err);
    else if (err->kind != ERROR_UNAVAILABLE)
        log_warning("rule `%s`: lost a container: %s", sandbox->group->rule, err->message);
    sandbox_destroy(sandbox, err);
    pool_changed(sandbox->group->pool);
}

static void on_closed(void *context)
{
    struct sandbox *sandbox = context;
    struct group *group = sandbox->group;
    struct pool *pool = group->pool;

    group->count[SANDBOX_DYING]--;
    group->total--;
    pool->count[SANDBOX_DYING]--;
    pool->total--;
    DL_DELETE2(pool->sandboxes, sandbox, all_prev, all_next);
    free(sandbox);
    pool_changed(pool);
}

void sandbox_start(struct group *group, int64_t now_us)
{
    static const struct channel_events events = {on_ready,   on_vacated, on_dozed,
                                                 on_spoiled, on_failed,  on_closed};
    struct pool *pool = group->pool;
    struct sandbox *sandbox = mem_alloc(sizeof(*sandbox));

    sandbox->group = group;
    group->started_at_us = sandbox->since_us = now_us;
    group->count[SANDBOX_STARTING]++;
    group->total++;
    pool->count[SANDBOX_STARTING]++;
    pool->total++;
    pool->settings.stats->starts++;
    DL_APPEND2(pool->sandboxes, sandbox, all_prev, all_next);
    sandbox->channel = channel_open(pool->loop, group->runtime, group->spec, group->rule, &events, sandbox);
}
