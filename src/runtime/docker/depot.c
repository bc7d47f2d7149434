#include "runtime/docker/depot.h"

#include "base/clock.h"
#include "base/json.h"
#include "runtime/docker/container.h"
#include "wire/frame.h"

enum {
    /* It opens after this many creations with no long pause between, and closes at the next such pause. */
    CREATIONS_TO_OPEN = 12,
    PAUSE_MS = 3000,

    DISTRUST_SECONDS = 300,
};

struct depot {
    struct docker *docker;
    struct container *holder;
    struct spec *lender; /* owns the strings of `spec` */
    struct spec spec;
    struct http_exchange *inspection;
    char *directory;
    unsigned creations;
    struct timer *pause;
    int64_t heartbeat_at_us;
    int64_t distrusted_until_us;
};

static void close_depot(void *context)
{
    struct depot *depot = context;

    if (depot->holder)
        docker_container_discard(depot->holder);
    http_cancel(depot->inspection);
    spec_unref(depot->lender);
    free(depot->directory);
    depot->holder = NULL;
    depot->inspection = NULL;
    depot->lender = NULL;
    depot->directory = NULL;
    depot->creations = 0;
}

void depot_distrust(struct depot *depot)
{
    depot->distrusted_until_us = clock_now_us() + DISTRUST_SECONDS * US_PER_SECOND;
    close_depot(depot);
}

static void on_inspected(void *context, const struct http_response *response, UNUSED const struct error *err)
{
    struct depot *depot = context;
    struct slice mounts = response ? json_get(engine_json(response), "Mounts") : SLICE("");

    depot->inspection = NULL;
    for (struct json_entry mount = json_entries(mounts); !depot->directory && json_next(&mount);)
        if (json_string_is(json_get(mount.value, "Destination"), UPLOAD_DIRECTORY))
            depot->directory = json_to_text(json_get(mount.value, "Source"));
    if (!depot->directory)
        depot_distrust(depot);
}

static void on_started(void *context)
{
    struct depot *depot = context;
    AUTO_FREE char *path = mem_format("/containers/%s/json", depot->holder->id);
    struct http_request request = {.method = "GET", .path = path, .timeout_ms = ENGINE_QUICK_MS};

    depot->heartbeat_at_us = clock_now_us();
    depot->inspection =
        engine_send(&depot->docker->engine, request, (struct http_events){.done = on_inspected}, depot);
}

static void on_data(UNUSED void *context, UNUSED struct slice bytes)
{
}

static void on_failed(void *context, UNUSED const struct error *err)
{
    close_depot(context);
}

/* The holder has the image and limits of those it serves, and nothing that reaches outside. */
static void open_depot(struct depot *depot, const struct spec *spec, const char *rule)
{
    static const struct container_events events = {
        .started = on_started, .data = on_data, .failed = on_failed};

    depot->lender = spec_ref((struct spec *)spec);
    depot->spec = *spec;
    depot->spec.read_only = true;
    depot->spec.pull_policy = PULL_NEVER;
    depot->spec.recipe = (struct recipe){0};
    depot->spec.gpus = (struct gpus){0};
    depot->spec.workdir = NULL;
    depot->spec.volumes = (struct strlist){0};
    depot->holder = docker_container_start(&depot->docker->runtime, &depot->spec, rule, &events, depot);
}

static void keep_alive(struct depot *depot, int64_t now_us)
{
    struct frame_header heartbeat = {.type = FRAME_HEARTBEAT};

    if (now_us - depot->heartbeat_at_us < FRAME_HEARTBEAT_SECONDS * US_PER_SECOND)
        return;
    depot->heartbeat_at_us = now_us;
    docker_container_write(depot->holder, BYTES_OF(heartbeat));
}

/* The mounts are read-only, and root would expect to be able to edit /etc/hosts. */
static bool can_serve(const struct spec *spec)
{
    return spec->mode == MODE_EPHEMERAL && upload_kind_for(spec) == UPLOAD_WITH_HOSTS &&
           strtol(spec->user, NULL, 10) > 0;
}

const char *depot_directory(struct depot *depot, const struct spec *spec, const char *rule)
{
    int64_t now_us = clock_now_us();

    if (!can_serve(spec) || now_us < depot->distrusted_until_us)
        return NULL;
    timer_start(depot->pause, PAUSE_MS);
    if (depot->directory)
        keep_alive(depot, now_us);
    else if (!depot->holder && ++depot->creations >= CREATIONS_TO_OPEN)
        open_depot(depot, spec, rule);
    return depot->directory;
}

/* A container that is created and not yet started still needs the directory. */
static void on_pause(void *context)
{
    struct depot *depot = context;

    if (docker_containers_need_depot(depot->docker))
        timer_start(depot->pause, PAUSE_MS);
    else
        close_depot(depot);
}

struct depot *depot_new(struct docker *docker)
{
    struct depot *depot = mem_alloc(sizeof(*depot));

    depot->docker = docker;
    depot->pause = timer_new(docker->loop, on_pause, depot);
    return depot;
}

void depot_free(struct depot *depot)
{
    close_depot(depot);
    timer_free(depot->pause);
    free(depot);
}
