#include "guest/glob.h"

#include "guest/fs.h"
#include "guest/wildcard.h"
#include "wire/frame.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>

/* A set of places in the pattern: bit N is set if component N may come next. Carrying all of them down the
 * tree at once means that no pattern makes a directory be read twice. */
typedef uint64_t places;

enum {
    MAX_COMPONENTS = 63,
    MAX_PENDING_BYTES = 64 * 1024 * 1024,
};

/* Something that matches, or a directory in which something may. */
struct entry {
    places set;
    uint16_t parent_size; /* of the path before its name */
    uint8_t type;
    char name[]; /* a directory's ends with a slash, so that it sorts as its paths do */
};

struct search {
    const struct glob *glob;
    int root;
    struct strlist components[MAX_COMPONENTS];
    unsigned count;
    places any_depth; /* the components that are `**` */
    struct strlist excluded;

    struct buf pending; /* a stack of struct entry *, with the first path on top */
    size_t pending_bytes;
    struct buf path;
    int directory; /* the one last opened, which has the first `directory_size` bytes of the path */
    size_t directory_size;
};

static places place(unsigned index)
{
    return (places)1 << index;
}

/* Adds the places that are reached by taking `**` as no directory at all. */
static places widen(const struct search *search, places set)
{
    for (unsigned i = 0; i + 1 < search->count; i++)
        if (set & search->any_depth & place(i))
            set |= place(i + 1);
    return set;
}

static places advance(const struct search *search, places set, const char *name)
{
    bool is_hidden = name[0] == '.' && (!search->glob->hidden || strcmp(name, ".git") == 0);
    places next = 0;

    if (wildcard_matches(&search->excluded, name, 0))
        return 0;
    for (unsigned i = 0; i < search->count; i++) {
        if (!(set & place(i)))
            continue;
        if (search->any_depth & place(i))
            next |= is_hidden ? 0 : place(i) | place(i + 1);
        else if (wildcard_matches(&search->components[i], name, is_hidden ? FNM_PERIOD : 0))
            next |= place(i + 1);
    }
    return widen(search, next);
}

static void push(struct search *search, const char *name, uint8_t type, places set)
{
    struct entry *entry = mem_alloc(sizeof(*entry) + strlen(name) + 2);

    entry->set = set;
    entry->parent_size = (uint16_t)search->path.size;
    entry->type = type;
    *stpcpy(entry->name, name) = type == DT_DIR ? '/' : '\0';
    search->pending_bytes += sizeof(*entry) + strlen(entry->name);
    buf_append(&search->pending, BYTES_OF(entry));
}

/* The caller frees it. Returns NULL if there is none. */
static struct entry *pop(struct search *search)
{
    struct entry *entry;

    if (search->pending.size == 0)
        return NULL;
    memcpy(&entry, search->pending.data + search->pending.size - sizeof(entry), sizeof(entry));
    buf_truncate(&search->pending, search->pending.size - sizeof(entry));
    search->pending_bytes -= sizeof(*entry) + strlen(entry->name);
    return entry;
}

static int compare_backwards(const void *a, const void *b)
{
    return strcmp((*(struct entry *const *)b)->name, (*(struct entry *const *)a)->name);
}

/* Opens the directory that the path names. */
static void enter(struct search *search)
{
    fs_close(&search->directory);
    search->directory = fs_open_beneath(search->root, buf_text(&search->path), O_RDONLY | O_DIRECTORY);
    search->directory_size = search->path.size;
}

/* As in a shell, a directory that cannot be read holds no match. */
static bool read_directory(struct search *search, places set, struct error *err)
{
    places end = place(search->count);
    size_t earlier = search->pending.size;
    struct listing entry;

    enter(search);
    for (listing_start(&entry, search->directory); listing_next(&entry);) {
        places next = advance(search, set, entry.name);
        uint8_t type = next ? listing_type(&entry) : DT_UNKNOWN;

        if (!(type == DT_DIR ? next & ~end : (type == DT_REG || type == DT_LNK) && (next & end)))
            continue;
        if (search->path.size + strlen(entry.name) + 1 >= PATH_MAX ||
            search->pending_bytes > MAX_PENDING_BYTES)
            return error_set(err, ERROR_TOO_LARGE,
                             "the tree is too deep or too wide; use a narrower pattern");
        push(search, entry.name, type, next);
    }
    if (search->pending.size > earlier)
        qsort(search->pending.data + earlier, (search->pending.size - earlier) / sizeof(struct entry *),
              sizeof(struct entry *), compare_backwards);
    return true;
}

static enum glob_verdict visit(struct search *search, const struct entry *entry, struct error *err)
{
    buf_truncate(&search->path, entry->parent_size);
    if (entry->type != DT_DIR && search->directory_size != entry->parent_size)
        enter(search);
    buf_append_text(&search->path, entry->name);
    if (entry->type == DT_DIR)
        return read_directory(search, entry->set, err) ? GLOB_GO_ON : GLOB_FAILED;

    struct glob_match match = {buf_text(&search->path), search->directory, entry->name,
                               entry->type == DT_LNK};

    return search->glob->found(search->glob->context, &match, err);
}

static bool compile(struct search *search, struct error *err)
{
    AUTO_FREE char *copy = mem_strdup(search->glob->pattern);

    for (char *rest = copy, *component; (component = strsep(&rest, "/"));) {
        const char *brace = strrchr(component, '{');

        if (!*component || strcmp(component, ".") == 0)
            continue;
        if (rest && brace && !strchr(brace, '}') && strchr(rest, '}'))
            return error_set(err, ERROR_BAD_ENVELOPE, "braces cannot hold a slash; use a pattern for each");
        if (search->count == MAX_COMPONENTS)
            return error_set(err, ERROR_BAD_ENVELOPE, "a pattern may have %d components at most",
                             MAX_COMPONENTS);
        if (strcmp(component, "**") == 0)
            search->any_depth |= place(search->count);
        if (!wildcard_expand(&search->components[search->count++], component, err))
            return false;
    }
    return !search->glob->exclude || wildcard_expand(&search->excluded, search->glob->exclude, err);
}

static void search_free(struct search *search)
{
    while (search->pending.size > 0)
        free(pop(search));
    for (unsigned i = 0; i < search->count; i++)
        strlist_free(&search->components[i]);
    strlist_free(&search->excluded);
    buf_free(&search->pending);
    buf_free(&search->path);
    fs_close(&search->directory);
}

bool glob_search(int root, const struct glob *glob, struct error *err)
{
    CLEANUP(search_free) struct search search = {.glob = glob, .root = root, .directory = -1};
    enum glob_verdict verdict = GLOB_GO_ON;

    if (!compile(&search, err) || !read_directory(&search, widen(&search, place(0)), err))
        return false;
    while (verdict == GLOB_GO_ON && search.pending.size > 0) {
        AUTO_FREE struct entry *entry = pop(&search);

        verdict = visit(&search, entry, err);
    }
    return verdict != GLOB_FAILED;
}
