#include "runtime/docker/removal.h"

#include "base/log.h"

#include <utlist.h>

enum {
    GRACE_MS = 500
};

enum step {
    STEP_LET_GO, /* a container that goes by itself saves the engine a run of its OCI runtime */
    STEP_FORCE,
    STEP_WATCH, /* the engine had begun already */
};

struct removal {
    struct removals *removals;
    char *name;
    struct deferred *settled; /* NULL once told */
    struct http_exchange *request;
    enum step step;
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

static void take_step(struct removal *removal, enum step step)
{
    AUTO_FREE char *path = mem_format("/containers/%s%s", removal->name,
                                      step == STEP_FORCE ? "?force=1&v=1" : "/wait?condition=removed");
    const struct http_request request = {
        .method = step == STEP_FORCE ? "DELETE" : "POST",
        .path = path,
        .timeout_ms = step == STEP_LET_GO ? GRACE_MS : ENGINE_SLOW_MS,
    };

    removal->step = step;
    removal->request =
        engine_send(removal->removals->engine, request, (struct http_events){.done = on_answer}, removal);
}

static bool is_gone(const struct http_response *response)
{
    return response && (http_is_success(response->status) || response->status == HTTP_NOT_FOUND);
}

static void on_answer(void *context, const struct http_response *response, const struct error *err)
{
    struct removal *removal = context;
    struct error refusal;

    removal->request = NULL;
    if (removal->step == STEP_LET_GO && !is_gone(response)) {
        take_step(removal, STEP_FORCE);
        return;
    }
    if (err) {
        engine_lost(removal->removals->engine, err);
        return;
    }
    if (removal->step == STEP_FORCE && response->status == HTTP_CONFLICT) {
        take_step(removal, STEP_WATCH);
        return;
    }
    if (!is_gone(response)) {
        engine_refusal(response, ERROR_SANDBOX, &refusal);
        log_warning("cannot remove the container %s, which is left to the sweep: %s", removal->name,
                    refusal.message);
    }
    tell(removal);
    discard(removal);
}

static void begin(struct removal *removal, enum step step)
{
    http_cancel(removal->request);
    removal->request = NULL;
    if (engine_is_up(removal->removals->engine))
        take_step(removal, step);
    else
        tell(removal);
}

void removal_start(struct removals *removals, const char *name, bool is_exiting, struct deferred *settled)
{
    struct removal *removal = mem_alloc(sizeof(*removal));

    *removal = (struct removal){.removals = removals, .name = mem_strdup(name), .settled = settled};
    DL_APPEND(removals->list, removal);
    begin(removal, is_exiting ? STEP_LET_GO : STEP_FORCE);
}

void removals_follow_engine(struct removals *removals)
{
    struct removal *removal;

    DL_FOREACH(removals->list, removal)
        begin(removal, STEP_FORCE);
}

void removals_clear(struct removals *removals)
{
    while (removals->list)
        discard(removals->list);
}
