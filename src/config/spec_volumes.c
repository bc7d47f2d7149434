/* Where a spec's volumes are, and those that each session has to itself. */
#include "config/spec.h"

#include "config/setting.h"

struct slice mount_point(const char *from_target)
{
    size_t length = strcspn(from_target, ":");

    while (length > 1 && from_target[length - 1] == '/')
        length--;
    return (struct slice){from_target, length};
}

bool path_is_within(const char *path, struct slice directory)
{
    return slice_starts_with(slice_of(path), directory) &&
           (path[directory.size] == '/' || !path[directory.size]);
}

bool spec_has_workdir_on_volume(const struct spec *spec)
{
    for (size_t i = 0; spec->workdir && i < spec->volumes.count; i++)
        if (path_is_within(spec->workdir, volume_target(spec->volumes.items[i])))
            return true;
    return false;
}

bool spec_mounts_host_path(const struct spec *spec, const char *path)
{
    AUTO_FREE char *real = spec->volumes.count > 0 ? realpath(path, NULL) : NULL;

    for (size_t i = 0; real && i < spec->volumes.count; i++) {
        const char *volume = spec->volumes.items[i];
        AUTO_FREE char *given = mem_format("%.*s", (int)strcspn(volume, ":"), volume);
        AUTO_FREE char *source = *given == '/' ? realpath(given, NULL) : NULL;

        if (source && (strcmp(source, "/") == 0 || path_is_within(real, slice_of(source))))
            return true;
    }
    return false;
}

bool spec_needs_session(const struct spec *spec)
{
    for (size_t i = 0; i < spec->volumes.count; i++)
        if (volume_is_per_session(spec->volumes.items[i]))
            return true;
    return false;
}

char *volume_for_session(const char *volume, const char *name)
{
    struct buf named = {0};

    for (const char *found; (found = strstr(volume, SESSION_PLACEHOLDER));
         volume = found + strlen(SESSION_PLACEHOLDER))
        buf_printf(&named, "%.*s%s", (int)(found - volume), volume, name);
    buf_append_text(&named, volume);
    return buf_release(&named);
}

struct spec *spec_for_session(struct spec *pattern, const char *name)
{
    if (!spec_needs_session(pattern))
        return spec_ref(pattern);

    struct spec *spec = mem_alloc(sizeof(*spec));
    AUTO_FREE char *identity = mem_format("%s %s", pattern->digest, name);

    *spec = *pattern;
    spec->references = 1;
    spec->pattern = spec_ref(pattern);
    spec->volumes = (struct strlist){0};
    for (size_t i = 0; i < pattern->volumes.count; i++)
        strlist_adopt(&spec->volumes, volume_for_session(pattern->volumes.items[i], name));
    digest_text(spec->digest, slice_of(identity));
    return spec;
}

int64_t tmpfs_size(const char *options)
{
    AUTO_FREE char *copy = mem_strdup(options);
    double bytes;

    for (char *rest = copy, *option; (option = strsep(&rest, ","));)
        if (strcmp(strsep(&option, "="), "size") == 0 && option && setting_parse_size(option, &bytes))
            return bytes > 0 && bytes < 1e18 ? (int64_t)bytes : 0;
    return 0;
}
