#include "runtime/guest_options.h"

#include "runtime/runtime.h"

#include <inttypes.h>

static void add_option(struct strlist *argv, const char *name, const char *value)
{
    strlist_add(argv, name);
    strlist_add(argv, value);
}

static void add_wiping(struct strlist *argv, const struct mounts *mounts)
{
    strlist_add(argv, "--clean");
    for (size_t i = 0; i < mounts->tmpfs_targets.count; i++) {
        const char *target = mounts->tmpfs_targets.items[i];
        bool is_wiped_anyway = strcmp(target, mounts->work) == 0 || strcmp(target, "/dev/shm") == 0;

        if (!is_wiped_anyway)
            add_option(argv, "--wipe", target);
    }
    for (size_t i = 0; i < mounts->volume_targets.count; i++)
        add_option(argv, "--keep", mounts->volume_targets.items[i]);
}

void guest_options_add(struct strlist *argv, const struct spec *spec, const char *work)
{
    AUTO_FREE char *slots = mem_format("%" PRId64, runtime_guest_slots(spec));

    add_option(argv, "--work", work);
    add_option(argv, "--slots", slots);
    if (spec->workdir)
        add_option(argv, "--workdir", spec->workdir);
}

void guest_options_add_for_container(struct strlist *argv, const struct spec *spec,
                                     const struct mounts *mounts)
{
    guest_options_add(argv, spec, mounts->work);
    if (spec->mode == MODE_CLEAN)
        add_wiping(argv, mounts);
}
