#include "runtime/docker/removal.h"

#include "base/log.h"

#include <utlist.h>

struct removal {
    struct removals *removals;
    char *name;
    struct deferred *settled; /* NULL once told */
    struct http_exchange *request;
    bool is_watching;
    struct removal *prev, *next;
};

static void on_answer(void *context, const struct http_response *response, const struct error *err);

static void tell(struct removal *removal)
{
    if (removal->settled)
        loop_defer(net_loop(removal->removals->engine->net), removal->settled);
    removal->settled = NULL;
}

static void discard(struct removal *removal)
{
    DL_DELETE(removal->removals->list, removal);
    http_cancel(removal->request);
    free(removal->name);
    free(removal);
}

static void ask(struct removal *removal, const char *method, const char *suffix)
{
    AUTO_FREE char *path = mem_format("/containers/%s%s", removal->name, suffix);
    struct http_request request = {.method = method, .path = path, .timeout_ms = ENGINE_SLOW_MS};

    removal->request =
        engine_send(removal->removals->engine, request, (struct http_events){.done = on_answer}, removal);
}

static void on_answer(void *context, const struct http_response *response, const struct error *err)
{
    struct removal *removal = context;
    struct error refusal;

    removal->request = NULL;
    if (err) {
        engine_lost(removal->removals->engine, err);
        return;
    }

    /* The engine has begun by itself, because the guest exited. */
    if (response->status == HTTP_CONFLICT && !removal->is_watching) {
        removal->is_watching = true;
        ask(removal, "POST", "/wait?condition=removed");
        return;
    }
    if (!http_is_success(response->status) && response->status != HTTP_NOT_FOUND) {
        engine_refusal(response, ERROR_SANDBOX, &refusal);
        log_warning("cannot remove the container %s, which is left to the sweep: %s", removal->name,
                    refusal.message);
    }
    tell(removal);
    discard(removal);
}

static void follow_engine(struct removal *removal)
{
    http_cancel(removal->request);
    removal->request = NULL;
    removal->is_watching = false;
    if (engine_is_up(removal->removals->engine))
        ask(removal, "DELETE", "?force=1&v=1");
    else
        tell(removal);
}

void removal_start(struct removals *removals, const char *name, struct deferred *settled)
{
    struct removal *removal = mem_alloc(sizeof(*removal));

    *removal = (struct removal){.removals = removals, .name = mem_strdup(name), .settled = settled};
    DL_APPEND(removals->list, removal);
    follow_engine(removal);
}

void removals_follow_engine(struct removals *removals)
{
    struct removal *removal;

    DL_FOREACH(removals->list, removal)
        follow_engine(removal);
}

void removals_clear(struct removals *removals)
{
    while (removals->list)
        discard(removals->list);
}
