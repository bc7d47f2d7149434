#include "runtime/docker/image.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "runtime/docker/auth.h"

#include <uthash.h>
#include <utlist.h>

#define FRESH_US (60 * US_PER_SECOND)

enum {
    PULL_SILENCE_MS = 5 * 60 * 1000, /* a pull may take any time, so long as it reports progress */
    MAX_LINE_BYTES = 1024 * 1024,
};

struct image {
    char *name;
    int64_t fresh_until_us;
    struct image_survey survey;
    struct image_wait *waits;
    struct engine *engine;
    struct auth *auth; /* set from the start of a fetch to its end */
    struct http_exchange *pull;
    struct buf line;    /* the start of a progress report */
    struct error fault; /* the first that the pull reported */
    UT_hash_handle hh;
};

/* The engine has said 200 before it knows how the pull will end, so errors come as reports. */
static void read_report(struct image *image)
{
    struct slice report;
    struct error ignored;

    if (image->fault.kind == ERROR_NONE && json_parse(buf_slice(&image->line), &report, &ignored)) {
        AUTO_FREE char *message = json_to_text(json_get(json_get(report, "errorDetail"), "message"))
                                      ?: json_to_text(json_get(report, "error"));

        if (message)
            error_set(&image->fault, ERROR_IMAGE, "%s", message);
    }
    buf_clear(&image->line);
}

static void on_progress(void *context, struct slice bytes)
{
    struct image *image = context;

    while (bytes.size > 0) {
        const char *end = memchr(bytes.data, '\n', bytes.size);
        struct slice part = slice_head(bytes, end ? (size_t)(end - bytes.data) : bytes.size);

        buf_append(&image->line, slice_head(part, MAX_LINE_BYTES - image->line.size));
        bytes = slice_after(bytes, part.size + 1);
        if (end)
            read_report(image);
    }
}

static void wake_waits(struct image *image, const struct error *err)
{
    while (image->waits) {
        struct image_wait *wait = image->waits;

        image_cancel_wait(wait);
        wait->done(wait, err);
    }
}

static void on_pulled(void *context, const struct http_response *response, const struct error *err)
{
    struct image *image = context;
    struct error failure;

    image->pull = NULL;
    read_report(image);
    if (err)
        failure = *err;
    else if (!http_is_success(response->status))
        engine_refusal(response, ERROR_IMAGE, &failure);
    else
        failure = image->fault;

    bool wants_login = failure.kind != ERROR_NONE && auth_explain(image->auth, &failure);

    auth_free(image->auth);
    image->auth = NULL;
    if (failure.kind == ERROR_NONE) {
        log_info("pulled the image %s", image->name);
        image->fresh_until_us = clock_now_us() + FRESH_US;
        image->survey = (struct image_survey){0};
        wake_waits(image, NULL);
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
    AUTO_FREE char *login = auth_header(image->auth, AUTH_PULL);
    const char *const headers[] = {login, NULL};
    AUTO_FREE char *name = http_escape(image->name);

    /* With no tag the engine would pull them all. */
    AUTO_FREE char *path = mem_format("/images/create?fromImage=%s%s", name,
                                      has_tag_or_digest(image->name) ? "" : "&tag=latest");
    struct http_request request = {
        .method = "POST", .path = path, .headers = headers, .silence_ms = PULL_SILENCE_MS};

    log_info("pulling the image %s", image->name);
    image->fault.kind = ERROR_NONE;
    image->pull = engine_send(image->engine, request, (struct http_events){on_progress, on_pulled}, image);
}

static struct image *find(struct images *images, const char *name)
{
    struct image *image;

    HASH_FIND_STR(images->table, name, image);
    if (!image) {
        image = mem_alloc(sizeof(*image));
        image->name = mem_strdup(name);
        image->engine = images->engine;
        HASH_ADD_KEYPTR(hh, images->table, image->name, strlen(name), image);
    }
    return image;
}

struct image_survey *image_survey(struct images *images, const struct spec *spec)
{
    return &find(images, spec->image)->survey;
}

bool image_is_stale(struct images *images, const struct spec *spec)
{
    return spec->pull_policy == PULL_ALWAYS && clock_now_us() >= find(images, spec->image)->fresh_until_us;
}

void image_fetch(struct images *images, const struct spec *spec, struct image_wait *wait)
{
    struct image *image = find(images, spec->image);

    wait->image = image;
    DL_APPEND(image->waits, wait);
    if (!image->auth)
        image->auth = auth_find(net_loop(images->engine->net), image->name, pull, image);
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
        auth_free(image->auth);
        http_cancel(image->pull);
        buf_free(&image->line);
        free(image->name);
        free(image);
    }
}
