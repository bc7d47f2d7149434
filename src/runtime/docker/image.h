/* Getting images into the engine. Each is fetched once, however many containers wait for it. */
#pragma once

#include "runtime/docker/engine.h"

struct image;

/* Zeroed but for `engine`, it is ready for use. */
struct images {
    struct engine *engine;
    struct image *table;
};

/* Embed it in its owner. */
struct image_wait {
    /* `err` is ERROR_IMAGE even if the engine was at fault. Never called from inside an image function. */
    void (*done)(struct image_wait *wait, const struct error *err);
    struct image *image;
    struct image_wait *prev, *next;
};

/* What a look into a container has shown of its image. A pull or an outage resets it. */
struct image_survey {
    bool is_done;
    bool has_work;
};

struct image_survey *image_survey(struct images *images, const struct spec *spec);

/* Whether the spec's policy wants a pull even if the engine has the image. */
bool image_is_stale(struct images *images, const struct spec *spec);

void image_fetch(struct images *images, const struct spec *spec, struct image_wait *wait);

/* The fetch goes on, for the next container will want it. Harmless if the wait is not pending. */
void image_cancel_wait(struct image_wait *wait);

/* Forgets every image and ends every fetch. Nothing may be waiting. */
void images_clear(struct images *images);
