/* A tmpfs is charged to the container's memory, and so is each file in it, even an empty one. All of them
 * together must stay well below the limit, or a call could fill them and have the guest killed. */
#include "runtime/mounts.h"

#include "base/buf.h"

#include <inttypes.h>

#define WORK_ASIDE "/toolq-work"
#define MEMORY_IF_UNLIMITED (INT64_C(4) << 30)

enum {
    BYTES_PER_INODE = 8192,
    FEWEST_INODES = 64,
    SPEC_DIVISOR = 8, /* the spec's own mounts share this fraction of the memory, unless they give a size */
};

static const struct {
    const char *target; /* NULL for the work directory */
    int divisor;
} standard_mounts[] = {{NULL, 4}, {"/tmp", 4}, {"/var/tmp", 32}, {"/dev/shm", 8}};

/* Copies a path up to the next colon, without slashes at its end. */
static char *target_of(const char *field)
{
    return mem_format("%.*s", SLICE_ARG(mount_point(field)));
}

static const char *after_colon(const char *text)
{
    const char *colon = strchr(text, ':');

    return colon ? colon + 1 : "";
}

static bool has_option(const char *options, const char *name)
{
    for (const char *at = options; *at; at += strspn(at, ",")) {
        if (slice_equal((struct slice){at, strcspn(at, ",=")}, slice_of(name)))
            return true;
        at += strcspn(at, ",");
    }
    return false;
}

/* Mode 1777 under root's ownership keeps a call from changing the directory itself, which no wipe undoes. */
static char *complete_options(const char *given, int64_t bytes, bool is_podman)
{
    struct buf options = {0};

    buf_append_text(&options, given);
    if (!has_option(given, "size"))
        buf_printf(&options, ",size=%" PRId64, bytes);
    if (is_podman &&
        !has_option(given, "tmpcopyup")) /* it would copy in the image's files, and knows no nr_inodes */
        buf_append_text(&options, ",notmpcopyup");
    if (!is_podman && !has_option(given, "nr_inodes"))
        buf_printf(&options, ",nr_inodes=%" PRId64, MAX(bytes / BYTES_PER_INODE, FEWEST_INODES));
    if (!has_option(given, "mode"))
        buf_append_text(&options, ",mode=1777");
    if (!has_option(given, "exec") && !has_option(given, "noexec"))
        buf_append_text(&options, ",exec");
    if (!*given)
        buf_consume(&options, 1);
    return buf_release(&options);
}

static void add_tmpfs(struct mounts *mounts, const char *target, const char *options, int64_t bytes)
{
    if (strlist_has(&mounts->tmpfs_targets, target) || strlist_has(&mounts->volume_targets, target))
        return;
    strlist_add(&mounts->tmpfs_targets, target);
    strlist_adopt(&mounts->tmpfs_options, complete_options(options, bytes, mounts->is_podman));
}

static const char *options_given_for(const struct spec *spec, const char *target)
{
    for (size_t i = 0; i < spec->tmpfs.count; i++) {
        AUTO_FREE char *other = target_of(spec->tmpfs.items[i]);

        if (strcmp(other, target) == 0)
            return after_colon(spec->tmpfs.items[i]);
    }
    return "";
}

/* The guest empties its work directory, so that must never hold a volume. */
static const char *choose_work(const struct strlist *volume_targets)
{
    for (size_t i = 0; i < volume_targets->count; i++) {
        if (path_is_within(volume_targets->items[i], SLICE(WORK)))
            return WORK_ASIDE;
    }
    return WORK;
}

bool mounts_need_workspace(const struct spec *spec)
{
    if (!spec->workdir || spec_has_workdir_on_volume(spec))
        return false;
    for (size_t i = 0; i < spec->tmpfs.count; i++)
        if (slice_equal(mount_point(spec->tmpfs.items[i]), slice_of(spec->workdir)))
            return false;
    return true;
}

void mounts_plan(struct mounts *mounts, const struct spec *spec, bool image_has_work, bool is_podman)
{
    int64_t memory = spec->memory_bytes ?: MEMORY_IF_UNLIMITED;

    *mounts = (struct mounts){.is_podman = is_podman};
    for (size_t i = 0; i < spec->volumes.count; i++)
        strlist_adopt(&mounts->volume_targets, target_of(after_colon(spec->volumes.items[i])));
    if (mounts_need_workspace(spec))
        strlist_add(&mounts->volume_targets, spec->workdir);
    mounts->work = image_has_work ? WORK_ASIDE : choose_work(&mounts->volume_targets);

    for (size_t i = 0; i < ARRAY_SIZE(standard_mounts); i++) {
        const char *target = standard_mounts[i].target ?: mounts->work;

        add_tmpfs(mounts, target, options_given_for(spec, target), memory / standard_mounts[i].divisor);
    }
    for (size_t i = 0; i < spec->tmpfs.count; i++) {
        AUTO_FREE char *target = target_of(spec->tmpfs.items[i]);

        add_tmpfs(mounts, target, after_colon(spec->tmpfs.items[i]),
                  memory / SPEC_DIVISOR / (int64_t)spec->tmpfs.count);
    }
}

void mounts_free(struct mounts *mounts)
{
    strlist_free(&mounts->tmpfs_targets);
    strlist_free(&mounts->tmpfs_options);
    strlist_free(&mounts->volume_targets);
}
