/* An image to build: a base and the packages to install on it. No I/O. */
#pragma once

#include "base/buf.h"
#include "base/strlist.h"

#define RECIPE_REPOSITORY "toolq-built"

/* The labels of a built image: its own name, and the id that its base had. */
#define LABEL_IMAGE "toolq.image"
#define LABEL_BASE_ID "toolq.base_id"

enum {
    RECIPE_MAX_LIST_BYTES = 12000 /* two lists, with every byte escaped, must fit a Dockerfile's line */
};

enum package_manager {
    PACKAGE_MANAGER_AUTO,
    PACKAGE_MANAGER_PIP,
    PACKAGE_MANAGER_NPM
};

struct recipe {
    char *base_image;
    struct strlist system_packages; /* sorted and without repeats, as is the next */
    struct strlist language_packages;
    enum package_manager package_manager;
};

static inline bool recipe_needs_build(const struct recipe *recipe)
{
    return recipe->system_packages.count > 0 || recipe->language_packages.count > 0;
}

/* The name of the image, to free(). Its tag is a hash of the recipe and of the script that follows it. */
char *recipe_image_name(const struct recipe *recipe);

/* `base_id` and `base_user` are what the engine says of the base image; the user may be empty. */
void recipe_write_dockerfile(struct buf *out, const struct recipe *recipe, const char *base_id,
                             const char *base_user);
