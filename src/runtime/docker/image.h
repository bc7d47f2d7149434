/* Getting images into the engine, by a pull or a build. Each is fetched once, however many containers wait
 * for it. */
#pragma once

#include "runtime/docker/build_log.h"
#include "runtime/docker/engine.h"

struct image;

/* Zeroed but for `engine`, it is ready for use. */
struct images {
    struct engine *engine;
    struct image *table;
    build_log_observer *build_observer; /* may be set before the first fetch */
    uint64_t builds;                    /* that have made an image */
};

/* Embed it in its owner. */
struct image_wait {
    /* `err` is ERROR_IMAGE even if the engine was at fault. Never called from inside an image function. */
    void (*done)(struct image_wait *wait, const struct error *err);
    struct image *image;
    struct image_wait *prev, *next;
};

/* What a look into a container has shown of its image. A fetch or an outage resets it. */
struct image_survey {
    bool is_done;
    bool has_work;
};

struct image_survey *image_survey(struct images *images, const struct spec *spec);

/* Whether it has been fetched within the last minute. */
bool image_is_fresh(struct images *images, const char *name);

/* Whether the spec wants a fetch even if the engine has the image. */
bool image_is_stale(struct images *images, const struct spec *spec);

void image_pull(struct images *images, const char *name, struct image_wait *wait);

/* Pulls the image, or if the spec has a recipe, builds it unless it is up to date. */
void image_fetch(struct images *images, const struct spec *spec, struct image_wait *wait);

/* The fetch goes on, for the next container will want it. Harmless if the wait is not pending. */
void image_cancel_wait(struct image_wait *wait);

/* Forgets every image and ends every fetch. Waits are cancelled. */
void images_clear(struct images *images);
