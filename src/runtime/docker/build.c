/* A run looks at the base and at the image, and starts over after each thing that it had to wait for:
 *
 *     look -> current
 *          -> pull the base -> look
 *          -> take the claim, or wait for its holder -> look
 *          -> build -> release the claim */
#include "runtime/docker/build.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "runtime/docker/claim.h"
#include "runtime/docker/progress.h"
#include "runtime/docker/upload.h"

#define FAILURE_MEMORY_US (60 * US_PER_SECOND)

enum {
    BUILD_SILENCE_MS = 30 * 60 * 1000, /* pip says nothing while it compiles a package */
    CLAIM_RETRY_MS = 500,
};

struct build {
    struct images *images;
    struct spec *spec; /* for its recipe and image, which every spec that asks has alike */
    build_done *done;
    void *context;

    bool is_running, may_pull, has_waited, is_new;
    char *base_id; /* NULL if the engine does not have the base */
    char *base_user;
    struct error outcome;

    struct http_exchange *request;
    struct image_wait pull;
    struct claim claim;
    struct timer *retry;
    struct progress progress;
    struct build_log log;

    /* The last build that failed */
    struct error failure;
    char *failed_base_id;
    int64_t failed_at_us;
};

static void look(void *context);

static void report(struct build *build)
{
    build->is_running = false;
    build->done(build->context, build->is_new, build->outcome.kind == ERROR_NONE ? NULL : &build->outcome);
}

static void finish(struct build *build, const struct error *err)
{
    if (err) {
        build->outcome = *err;
        build->outcome.kind = ERROR_IMAGE;
        error_wrap(&build->outcome, "cannot build the image `%s` on `%s`", build->spec->image,
                   build->spec->recipe.base_image);
    }
    if (build->claim.id)
        claim_release(&build->claim);
    else
        report(build);
}

/* Building */

static void on_output(struct progress *progress, struct slice text)
{
    build_log_add(&CONTAINER_OF(progress, struct build, progress)->log, text);
}

static void on_progress(void *context, struct slice bytes)
{
    progress_read(&((struct build *)context)->progress, bytes);
}

static void on_built(void *context, const struct http_response *response, const struct error *lost)
{
    struct build *build = context;
    struct error cause;

    build->request = NULL;
    build->is_new = progress_end(&build->progress, response, lost, &cause);
    if (build->is_new) {
        log_info("built the image %s", build->spec->image);
        finish(build, NULL);
        return;
    }

    const char *tail = build_log_tail(&build->log);

    error_set(&build->failure, ERROR_IMAGE,
              "%.200s; check the packages, and that the engine can reach their index%s%s", cause.message,
              *tail ? BUILD_LOG_HEADING : "", tail);
    free(build->failed_base_id);
    build->failed_base_id = lost ? NULL : mem_strdup(build->base_id);
    build->failed_at_us = clock_now_us();
    finish(build, &build->failure);
}

/* The Dockerfile names the base by its id, so the engine asks no registry and needs no login. */
static void start_building(struct build *build)
{
    static const char *const headers[] = {"Content-Type: application/x-tar", NULL};
    AUTO_FREE char *path = mem_format("/build?t=%s&forcerm=1", build->spec->image);
    AUTO_BUF struct buf dockerfile = {0};
    AUTO_BUF struct buf archive = {0};
    struct error err;

    recipe_write_dockerfile(&dockerfile, &build->spec->recipe, build->base_id, build->base_user ?: "");
    if (!upload_pack_dockerfile(&archive, buf_slice(&dockerfile), &err)) {
        finish(build, &err);
        return;
    }

    const struct http_request request = {.method = "POST",
                                         .path = path,
                                         .headers = headers,
                                         .body = buf_slice(&archive),
                                         .silence_ms = BUILD_SILENCE_MS};

    log_info("building the image %s on %s", build->spec->image, build->spec->recipe.base_image);
    build_log_free(&build->log);
    build->request =
        engine_send(build->images->engine, request, (struct http_events){on_progress, on_built}, build);
}

/* Waiting */

static void on_claim(struct claim *claim, enum claim_outcome outcome, const struct error *err)
{
    struct build *build = CONTAINER_OF(claim, struct build, claim);
    struct error failure;

    switch (outcome) {
    case CLAIM_HELD:
        look(build);
        break;
    case CLAIM_BUSY:
        if (!build->has_waited)
            log_info("waiting for another worker to build the image %s", build->spec->image);
        build->has_waited = true;
        timer_start(build->retry, CLAIM_RETRY_MS);
        break;
    case CLAIM_FAILED:
        error_set(&failure, ERROR_IMAGE, "cannot run /bin/sh there, which a build needs (%s)", err->message);
        finish(build, &failure);
        break;
    case CLAIM_RELEASED:
        report(build);
        break;
    }
}

static void take_claim(struct build *build)
{
    AUTO_FREE char *name = mem_format("toolq-building-%s", strchr(build->spec->image, ':') + 1);

    claim_take(&build->claim, name, build->base_id);
}

static void on_base_pulled(struct image_wait *wait, const struct error *err)
{
    struct build *build = CONTAINER_OF(wait, struct build, pull);

    if (err)
        finish(build, err);
    else
        look(build);
}

static void pull_base(struct build *build)
{
    struct error err;

    if (build->may_pull) {
        build->may_pull = false;
        image_pull(build->images, build->spec->recipe.base_image, &build->pull);
        return;
    }
    error_set(&err, ERROR_IMAGE,
              "the engine does not have that base; pull it there, or change `pull_policy` from `never`");
    finish(build, &err);
}

/* Looking */

static bool has_just_failed(const struct build *build)
{
    return build->failed_base_id && strcmp(build->failed_base_id, build->base_id) == 0 &&
           clock_now_us() - build->failed_at_us < FAILURE_MEMORY_US;
}

/* Returns false, and ends the run, unless the engine has described an image or said that it has none. */
static bool is_answered(struct build *build, const struct http_response *response, const struct error *err)
{
    struct error cause;

    build->request = NULL;
    if ((response && response->status == HTTP_NOT_FOUND) ||
        engine_succeeded(response, err, ERROR_IMAGE, &cause))
        return true;
    finish(build, &cause);
    return false;
}

static void inspect(struct build *build, const char *name, struct http_events events)
{
    AUTO_FREE char *path = mem_format("/images/%s/json", name);
    struct http_request request = {.method = "GET", .path = path, .timeout_ms = ENGINE_SLOW_MS};

    build->request = engine_send(build->images->engine, request, events, build);
}

/* An image whose base has been removed is as good as ever. */
static void on_image_seen(void *context, const struct http_response *response, const struct error *err)
{
    struct build *build = context;

    if (!is_answered(build, response, err))
        return;

    struct slice labels = json_get(json_get(engine_json(response), "Config"), "Labels");
    struct slice built_on = json_get(labels, LABEL_BASE_ID);

    if (built_on.size > 0 && (!build->base_id || json_string_is(built_on, build->base_id)))
        finish(build, NULL);
    else if (!build->base_id)
        pull_base(build);
    else if (has_just_failed(build))
        finish(build, &build->failure);
    else if (!build->claim.id)
        take_claim(build);
    else
        start_building(build);
}

static void on_base_seen(void *context, const struct http_response *response, const struct error *err)
{
    struct build *build = context;

    if (!is_answered(build, response, err))
        return;

    struct slice base = engine_json(response);

    free(build->base_id);
    free(build->base_user);
    build->base_id = json_to_text(json_get(base, "Id"));
    build->base_user = json_to_text(json_get(json_get(base, "Config"), "User"));
    inspect(build, build->spec->image, (struct http_events){.done = on_image_seen});
}

static void look(void *context)
{
    struct build *build = context;

    inspect(build, build->spec->recipe.base_image, (struct http_events){.done = on_base_seen});
}

void build_run(struct build *build, enum pull_policy pull_policy)
{
    if (build->is_running)
        return;
    build->is_running = true;
    build->may_pull = pull_policy != PULL_NEVER;
    build->has_waited = build->is_new = false;
    build->outcome.kind = ERROR_NONE;
    if (pull_policy == PULL_ALWAYS && !image_is_fresh(build->images, build->spec->recipe.base_image))
        pull_base(build);
    else
        look(build);
}

struct build *build_new(struct images *images, const struct spec *spec, build_done *done, void *context)
{
    struct build *build = mem_alloc(sizeof(*build));

    *build = (struct build){
        .images = images,
        .spec = spec_ref((struct spec *)spec),
        .done = done,
        .context = context,
        .pull = {.done = on_base_pulled},
        .claim = {.engine = images->engine, .done = on_claim},
        .retry = timer_new(net_loop(images->engine->net), look, build),
        .progress = {.output = on_output},
        .log = {.observer = images->build_observer},
    };
    return build;
}

void build_free(struct build *build)
{
    if (!build)
        return;
    http_cancel(build->request);
    image_cancel_wait(&build->pull);
    claim_abandon(&build->claim);
    timer_free(build->retry);
    progress_free(&build->progress);
    build_log_free(&build->log);
    spec_unref(build->spec);
    free(build->base_id);
    free(build->base_user);
    free(build->failed_base_id);
    free(build);
}
