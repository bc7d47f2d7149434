#include "runtime/docker/image.h"

#include "base/clock.h"
#include "base/log.h"
#include "runtime/docker/auth.h"
#include "runtime/docker/build.h"
#include "runtime/docker/progress.h"

#include <uthash.h>
#include <utlist.h>

#define FRESH_US (60 * US_PER_SECOND)

enum {
    PULL_SILENCE_MS = 5 * 60 * 1000 /* a pull may take any time, so long as it reports progress */
};

struct image {
    char *name;
    int64_t fresh_until_us;
    struct image_survey survey;
    struct image_wait *waits;
    struct images *images;
    struct auth *auth; /* set from the start of a pull to its end */
    struct http_exchange *pull;
    struct progress progress;
    struct build *build; /* if it is made from a recipe */
    UT_hash_handle hh;
};

static void wake_waits(struct image *image, const struct error *err)
{
    while (image->waits) {
        struct image_wait *wait = image->waits;

        image_cancel_wait(wait);
        wait->done(wait, err);
    }
}

static void arrive(struct image *image)
{
    image->fresh_until_us = clock_now_us() + FRESH_US;
    image->survey = (struct image_survey){0};
    wake_waits(image, NULL);
}

static void on_built(void *context, bool is_new, const struct error *err)
{
    struct image *image = context;

    image->images->builds += is_new;
    if (err)
        wake_waits(image, err);
    else
        arrive(image);
}

static void on_progress(void *context, struct slice bytes)
{
    progress_read(&((struct image *)context)->progress, bytes);
}

static void on_pulled(void *context, const struct http_response *response, const struct error *err)
{
    struct image *image = context;
    struct error failure;
    bool is_pulled = progress_end(&image->progress, response, err, &failure);
    bool wants_login = !is_pulled && auth_explain(image->auth, &failure);

    image->pull = NULL;
    auth_free(image->auth);
    image->auth = NULL;
    if (is_pulled) {
        log_info("pulled the image %s", image->name);
        arrive(image);
        return;
    }
    if (wants_login)
        error_set(&failure, ERROR_IMAGE, "cannot pull the image `%s`: %s", image->name, failure.message);
    else
        error_set(
            &failure, ERROR_IMAGE,
            "cannot pull the image `%s`; check its name and that the engine can reach its registry (%s)",
            image->name, failure.message);
    wake_waits(image, &failure);
}

/* A colon before the last slash is a registry's port. A digest has a colon too. */
static bool has_tag_or_digest(const char *name)
{
    return strchr(strrchr(name, '/') ?: name, ':');
}

static void pull(void *context)
{
    struct image *image = context;
    AUTO_FREE char *login = auth_header(image->auth);
    const char *const headers[] = {login, NULL};
    AUTO_FREE char *name = http_escape(image->name);

    /* With no tag the engine would pull them all. */
    AUTO_FREE char *path = mem_format("/images/create?fromImage=%s%s", name,
                                      has_tag_or_digest(image->name) ? "" : "&tag=latest");
    struct http_request request = {
        .method = "POST", .path = path, .headers = headers, .silence_ms = PULL_SILENCE_MS};

    log_info("pulling the image %s", image->name);
    image->pull =
        engine_send(image->images->engine, request, (struct http_events){on_progress, on_pulled}, image);
}

static struct image *find(struct images *images, const char *name)
{
    struct image *image;

    HASH_FIND_STR(images->table, name, image);
    if (!image) {
        image = mem_alloc(sizeof(*image));
        image->name = mem_strdup(name);
        image->images = images;
        HASH_ADD_KEYPTR(hh, images->table, image->name, strlen(name), image);
    }
    return image;
}

struct image_survey *image_survey(struct images *images, const struct spec *spec)
{
    return &find(images, spec->image)->survey;
}

bool image_is_fresh(struct images *images, const char *name)
{
    return clock_now_us() < find(images, name)->fresh_until_us;
}

bool image_is_stale(struct images *images, const struct spec *spec)
{
    bool is_built = recipe_needs_build(&spec->recipe);
    const char *pulled = is_built ? spec->recipe.base_image : spec->image;

    return (is_built && !image_is_fresh(images, spec->image)) ||
           (spec->pull_policy == PULL_ALWAYS && !image_is_fresh(images, pulled));
}

static struct image *wait_for(struct images *images, const char *name, struct image_wait *wait)
{
    wait->image = find(images, name);
    DL_APPEND(wait->image->waits, wait);
    return wait->image;
}

void image_pull(struct images *images, const char *name, struct image_wait *wait)
{
    struct image *image = wait_for(images, name, wait);

    if (!image->auth)
        image->auth = auth_find(net_loop(images->engine->net), image->name, pull, image);
}

void image_fetch(struct images *images, const struct spec *spec, struct image_wait *wait)
{
    if (!recipe_needs_build(&spec->recipe)) {
        image_pull(images, spec->image, wait);
        return;
    }

    struct image *image = wait_for(images, spec->image, wait);

    if (!image->build)
        image->build = build_new(images, spec, on_built, image);
    build_run(image->build, spec->pull_policy);
}

void image_cancel_wait(struct image_wait *wait)
{
    if (wait->image)
        DL_DELETE(wait->image->waits, wait);
    wait->image = NULL;
}

void images_clear(struct images *images)
{
    struct image *image = images->table;

    HASH_CLEAR(hh, images->table);
    for (struct image *next; image; image = next) {
        next = image->hh.next;
        while (image->waits)
            image_cancel_wait(image->waits);
        auth_free(image->auth);
        http_cancel(image->pull);
        progress_free(&image->progress);
        build_free(image->build);
        free(image->name);
        free(image);
    }
}
