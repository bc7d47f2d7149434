/* Where a container's calls can write, and how much. No I/O. */
#pragma once

#include "config/spec.h"

#define WORK "/work"

struct mounts {
    const char *work;             /* holds each call's directory */
    struct strlist tmpfs_targets; /* the standard ones and the spec's */
    struct strlist tmpfs_options; /* for each of those */
    struct strlist volume_targets;
    bool is_podman;
};

/* Whether `workdir` is to be an anonymous volume: the spec has one, and no mount of its own for it. */
bool mounts_need_workspace(const struct spec *spec);

/* The work directory is WORK, unless the image or a volume has that. */
void mounts_plan(struct mounts *mounts, const struct spec *spec, bool image_has_work, bool is_podman);
void mounts_free(struct mounts *mounts);
