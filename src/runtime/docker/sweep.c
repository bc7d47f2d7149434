/* A container that is not running may be one that a live worker is about to start, so it must be seen in
 * several sweeps in a row. Counting sweeps needs no agreement between our clock and the engine's. */
#include "runtime/docker/sweep.h"

#include "base/json.h"
#include "base/log.h"
#include "runtime/docker/create.h"

#define FILTERS "{\"label\":[\"" LABEL_MANAGED "=true\"],\"status\":[\"created\",\"exited\"]}"

enum {
    INTERVAL_MS = 5000
};

struct sweep {
    struct engine *engine;
    sweep_filter *is_ours;
    void *context;
    struct timer *timer;
    struct http_exchange *request;
    struct strlist seen_once;  /* in the last sweep */
    struct strlist seen_twice; /* in the last two */
    struct strlist abandoned;  /* in three: being removed, one at a time */
    size_t removed;
    bool is_disabled;
};

char *sweep_list_path(void)
{
    AUTO_FREE char *filters = http_escape(FILTERS);

    return mem_format("/containers/json?all=1&limit=1000&filters=%s", filters);
}

char *sweep_removal_path(const char *id)
{
    AUTO_FREE char *escaped = http_escape(id);

    return mem_format("/containers/%s?v=1", escaped);
}

static void remove_next(struct sweep *sweep);

static void on_removed(void *context, const struct http_response *response, const struct error *err)
{
    struct sweep *sweep = context;
    const char *id = sweep->abandoned.items[sweep->removed++];

    sweep->request = NULL;
    if (err) {
        engine_lost(sweep->engine, err);
        return;
    }
    if (http_is_success(response->status))
        log_info("removed the abandoned container %.12s", id);
    remove_next(sweep);
}

static void remove_next(struct sweep *sweep)
{
    if (sweep->removed == sweep->abandoned.count) {
        timer_start(sweep->timer, INTERVAL_MS);
        return;
    }

    AUTO_FREE char *path = sweep_removal_path(sweep->abandoned.items[sweep->removed]);
    struct http_request request = {.method = "DELETE", .path = path, .timeout_ms = ENGINE_SLOW_MS};

    sweep->request = engine_send(sweep->engine, request, (struct http_events){.done = on_removed}, sweep);
}

static void forget(struct sweep *sweep)
{
    strlist_free(&sweep->seen_once);
    strlist_free(&sweep->seen_twice);
    strlist_free(&sweep->abandoned);
    sweep->removed = 0;
}

static void count_sightings(struct sweep *sweep, struct slice containers)
{
    struct strlist once = {0};
    struct strlist twice = {0};
    struct strlist abandoned = {0};

    for (struct json_entry entry = json_entries(containers); json_next(&entry);) {
        AUTO_FREE char *id = json_to_text(json_get(entry.value, "Id"));

        if (!id || sweep->is_ours(sweep->context, id))
            continue;
        if (strlist_has(&sweep->seen_twice, id))
            strlist_add(&abandoned, id);
        else
            strlist_add(strlist_has(&sweep->seen_once, id) ? &twice : &once, id);
    }
    forget(sweep);
    sweep->seen_once = once;
    sweep->seen_twice = twice;
    sweep->abandoned = abandoned;
}

static void on_listed(void *context, const struct http_response *response, const struct error *err)
{
    struct sweep *sweep = context;

    sweep->request = NULL;
    if (err && err->kind == ERROR_UNAVAILABLE) {
        engine_lost(sweep->engine, err);
        return;
    }
    count_sightings(sweep, response ? engine_json(response) : (struct slice){0});
    remove_next(sweep);
}

static void list(void *context)
{
    struct sweep *sweep = context;
    AUTO_FREE char *path = sweep_list_path();
    struct http_request request = {.method = "GET", .path = path, .timeout_ms = ENGINE_QUICK_MS};

    sweep->request = engine_send(sweep->engine, request, (struct http_events){.done = on_listed}, sweep);
}

static void stop(struct sweep *sweep)
{
    http_cancel(sweep->request);
    sweep->request = NULL;
    timer_stop(sweep->timer);
    forget(sweep);
}

struct sweep *sweep_new(struct engine *engine, sweep_filter *is_ours, void *context)
{
    struct sweep *sweep = mem_alloc(sizeof(*sweep));

    *sweep = (struct sweep){.engine = engine, .is_ours = is_ours, .context = context};
    sweep->timer = timer_new(net_loop(engine->net), list, sweep);
    return sweep;
}

void sweep_follow_engine(struct sweep *sweep)
{
    stop(sweep);
    if (engine_is_up(sweep->engine) && !sweep->is_disabled)
        list(sweep);
}

void sweep_disable(struct sweep *sweep)
{
    sweep->is_disabled = true;
    stop(sweep);
}

void sweep_free(struct sweep *sweep)
{
    stop(sweep);
    timer_free(sweep->timer);
    free(sweep);
}
