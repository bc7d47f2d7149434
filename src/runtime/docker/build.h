/* Keeps the image of one recipe in the engine, and up to date with its base. */
#pragma once

#include "runtime/docker/image.h"

struct build;

/* `is_new` says that this run built the image. Never called from inside a build function. */
typedef void build_done(void *context, bool is_new, const struct error *err);

struct build *build_new(struct images *images, const struct spec *spec, build_done *done, void *context);

/* Checks the image, and builds it if need be. Joins a run that is under way. */
void build_run(struct build *build, enum pull_policy pull_policy);

/* Ends a run, in the engine too. Accepts NULL. */
void build_free(struct build *build);
