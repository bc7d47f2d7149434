#include "guest/glob.h"

#include "guest/fs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>

/* A set of places in the pattern: bit N is set if component N may come next. Carrying all of them down the
 * tree at once means that no pattern makes a directory be read twice. */
typedef uint64_t places;

enum {
    MAX_COMPONENTS = 63,
    MAX_PENDING_BYTES = 8 * 1024 * 1024,
};

struct search {
    int root;
    const char *components[MAX_COMPONENTS];
    unsigned count;
    glob_callback *found;
    void *context;
    struct buf pending; /* directories to read: each is its places, then its path and NUL */
    struct buf path;
};

static places place(unsigned index)
{
    return (places)1 << index;
}

static bool is_any_depth(const struct search *search, unsigned index)
{
    return strcmp(search->components[index], "**") == 0;
}

/* Adds the places that are reached by taking `**` as no directory at all. */
static places widen(const struct search *search, places set)
{
    for (unsigned i = 0; i + 1 < search->count; i++)
        if ((set & place(i)) && is_any_depth(search, i))
            set |= place(i + 1);
    return set;
}

static places advance(const struct search *search, places set, const char *name)
{
    places next = 0;

    for (unsigned i = 0; i < search->count; i++) {
        if (!(set & place(i)) || fnmatch(search->components[i], name, FNM_PERIOD) != 0)
            continue;
        next |= place(i + 1);
        if (is_any_depth(search, i))
            next |= place(i);
    }
    return widen(search, next);
}

static void put_off(struct search *search, places set)
{
    buf_append(&search->pending, (struct slice){(const char *)&set, sizeof(set)});
    buf_append(&search->pending, buf_slice(&search->path));
    buf_append_byte(&search->pending, '\0');
}

static bool visit(struct search *search, int directory, const char *name, places set, struct error *err)
{
    places end = place(search->count);
    struct stat status;

    if (!set || fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return true;
    buf_append_text(&search->path, name);
    if (search->path.size + 1 >= PATH_MAX || search->pending.size > MAX_PENDING_BYTES)
        return error_set(err, ERROR_TOO_LARGE, "the tree is too deep or too wide; use a narrower pattern");
    if (S_ISREG(status.st_mode) && (set & end))
        return search->found(search->context, buf_text(&search->path), &status, err);
    if (S_ISDIR(status.st_mode) && (set & ~end)) {
        buf_append_byte(&search->path, '/');
        put_off(search, set);
    }
    return true;
}

/* As in a shell, a directory that cannot be read holds no match. */
static bool read_next_directory(struct search *search, struct error *err)
{
    struct listing entry;
    places set;

    memcpy(&set, search->pending.data, sizeof(set));
    buf_clear(&search->path);
    buf_append_text(&search->path, search->pending.data + sizeof(set));

    size_t length = search->path.size;
    AUTO_CLOSE int directory = fs_open_beneath(search->root, buf_text(&search->path), O_RDONLY | O_DIRECTORY);

    buf_consume(&search->pending, sizeof(set) + length + 1);
    if (directory < 0)
        return true;
    for (listing_start(&entry, directory); listing_next(&entry); buf_truncate(&search->path, length))
        if (!visit(search, directory, entry.name, advance(search, set, entry.name), err))
            return false;
    return true;
}

static bool split(struct search *search, char *pattern, struct error *err)
{
    for (const char *component; (component = strsep(&pattern, "/"));) {
        if (!*component || strcmp(component, ".") == 0)
            continue;
        if (search->count == MAX_COMPONENTS)
            return error_set(err, ERROR_BAD_ENVELOPE, "a pattern may have %d components at most",
                             MAX_COMPONENTS);
        search->components[search->count++] = component;
    }
    return true;
}

bool glob_search(int root, const char *pattern, glob_callback *found, void *context, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(pattern);
    struct search search = {.root = root, .found = found, .context = context};
    bool ok = split(&search, copy, err);

    put_off(&search, widen(&search, place(0)));
    while (ok && search.pending.size > 0)
        ok = read_next_directory(&search, err);
    buf_free(&search.pending);
    buf_free(&search.path);
    return ok;
}
