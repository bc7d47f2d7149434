/* A volume is made for its container, so one that has none can go at once. Failures wait for the next sweep.
 */
#include "runtime/docker/volume_sweep.h"

#include "base/json.h"
#include "base/log.h"
#include "runtime/docker/create.h"

#define FILTERS "{\"label\":[\"" LABEL_MANAGED "=true\"],\"dangling\":[\"true\"]}"

/* Seldom, for the engine asks all its volume plugins. This is for a restart that went unnoticed. */
enum {
    INTERVAL_MS = 60000
};

struct volume_sweep {
    struct engine *engine;
    struct timer *timer;
    struct http_exchange *request;
    struct strlist abandoned; /* being removed, one at a time */
    size_t removed;
};

static void remove_next(struct volume_sweep *sweep);

static void stop(struct volume_sweep *sweep)
{
    http_cancel(sweep->request);
    sweep->request = NULL;
    timer_stop(sweep->timer);
    strlist_free(&sweep->abandoned);
    sweep->removed = 0;
}

static void on_removed(void *context, const struct http_response *response, UNUSED const struct error *err)
{
    struct volume_sweep *sweep = context;
    const char *name = sweep->abandoned.items[sweep->removed++];

    sweep->request = NULL;
    if (response && http_is_success(response->status))
        log_info("removed the abandoned volume %.12s", name);
    remove_next(sweep);
}

static void remove_next(struct volume_sweep *sweep)
{
    if (sweep->removed == sweep->abandoned.count) {
        stop(sweep);
        timer_start(sweep->timer, INTERVAL_MS);
        return;
    }

    AUTO_FREE char *name = http_escape(sweep->abandoned.items[sweep->removed]);
    AUTO_FREE char *path = mem_format("/volumes/%s", name);
    struct http_request request = {.method = "DELETE", .path = path, .timeout_ms = ENGINE_SLOW_MS};

    sweep->request = engine_send(sweep->engine, request, (struct http_events){.done = on_removed}, sweep);
}

/* Other volumes are people's data, so the label is not left to the engine's filter alone. */
static void on_listed(void *context, const struct http_response *response, UNUSED const struct error *err)
{
    struct volume_sweep *sweep = context;
    struct slice volumes = response ? json_get(engine_json(response), "Volumes") : SLICE("");

    sweep->request = NULL;
    for (struct json_entry volume = json_entries(volumes); json_next(&volume);) {
        AUTO_FREE char *name = json_to_text(json_get(volume.value, "Name"));

        if (name && json_string_is(json_get(json_get(volume.value, "Labels"), LABEL_MANAGED), "true"))
            strlist_add(&sweep->abandoned, name);
    }
    remove_next(sweep);
}

static void list(void *context)
{
    struct volume_sweep *sweep = context;
    AUTO_FREE char *filters = http_escape(FILTERS);
    AUTO_FREE char *path = mem_format("/volumes?filters=%s", filters);
    struct http_request request = {.method = "GET", .path = path, .timeout_ms = ENGINE_SLOW_MS};

    sweep->request = engine_send(sweep->engine, request, (struct http_events){.done = on_listed}, sweep);
}

struct volume_sweep *volume_sweep_new(struct engine *engine)
{
    struct volume_sweep *sweep = mem_alloc(sizeof(*sweep));

    sweep->engine = engine;
    sweep->timer = timer_new(net_loop(engine->net), list, sweep);
    return sweep;
}

void volume_sweep_follow_engine(struct volume_sweep *sweep)
{
    stop(sweep);
    if (engine_is_up(sweep->engine))
        list(sweep);
}

void volume_sweep_free(struct volume_sweep *sweep)
{
    stop(sweep);
    timer_free(sweep->timer);
    free(sweep);
}
