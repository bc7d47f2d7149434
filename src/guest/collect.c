#include "guest/collect.h"

#include "guest/fs.h"
#include "guest/glob.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

struct match {
    char *path;
    uint64_t size;
    uint32_t mode;
    int directory;
};

struct matches {
    struct match *items;
    size_t count;
    size_t sorted; /* those that earlier patterns found */
    uint64_t bytes, max_bytes;
    int directory; /* that is being searched */
};

static void matches_free(struct matches *matches)
{
    for (size_t i = 0; i < matches->count; i++)
        free(matches->items[i].path);
    free(matches->items);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct match *)a)->path, ((const struct match *)b)->path);
}

static enum glob_verdict add_match(void *context, const struct glob_match *found, struct error *err)
{
    struct matches *matches = context;
    struct stat status;

    if (fstatat(found->directory, found->name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return GLOB_GO_ON;

    struct match match = {(char *)found->path, (uint64_t)status.st_size, status.st_mode & 0777,
                          matches->directory};

    if (matches->sorted > 0 && bsearch(&match, matches->items, matches->sorted, sizeof(match), compare_paths))
        return GLOB_GO_ON;
    matches->bytes += strlen(match.path) + match.size;
    if (matches->bytes > matches->max_bytes) {
        error_set(err, ERROR_TOO_LARGE,
                  "the files come to more than %" PRIu64 " bytes; match fewer, or raise `max_result_bytes`",
                  matches->max_bytes);
        return GLOB_FAILED;
    }
    if ((matches->count & (matches->count - 1)) == 0)
        matches->items = mem_resize(matches->items, 2 * matches->count + 1, sizeof(match));
    match.path = mem_strdup(match.path);
    matches->items[matches->count++] = match;
    return GLOB_GO_ON;
}

static bool find_matches(struct matches *matches, const struct request *request, struct error *err)
{
    struct slice patterns = buf_slice(&request->globs);

    for (; patterns.size > 0; patterns = slice_after(patterns, strlen(patterns.data) + 1)) {
        bool is_ours = slice_starts_with(patterns, SLICE(FRAME_ASIDE));
        const char *pattern = patterns.data + (is_ours ? strlen(FRAME_ASIDE) : 0);
        struct glob glob = {.pattern = pattern, .found = add_match, .context = matches};

        matches->directory = is_ours && request->is_lasting ? request->aside : request->directory;
        if (!glob_search(matches->directory, &glob, err))
            return false;
        if (matches->count > matches->sorted)
            qsort(matches->items, matches->count, sizeof(struct match), compare_paths);
        matches->sorted = matches->count;
    }
    return true;
}

/* Another call may have put a FIFO in the file's place, or still be adding to it. */
static bool send_file(struct link *link, uint32_t call, const struct match *match, struct error *err)
{
    AUTO_CLOSE int fd = fs_open_beneath(match->directory, match->path, O_RDONLY | O_NONBLOCK);
    char piece[FRAME_MAX_PAYLOAD];
    ssize_t count;

    if (fd < 0)
        return error_set(err, ERROR_TOOL_ERROR, "cannot read %.120s: %s", match->path, strerror(errno));
    frame_put_prefixed(&link->output, FRAME_FILE, call, BYTES_OF(match->mode), slice_of(match->path));
    link_relieve(link);
    for (uint64_t left = match->size; left > 0; left -= (uint64_t)count) {
        count = read(fd, piece, MIN(left, sizeof(piece)));
        if (count <= 0)
            return error_set(err, ERROR_TOOL_ERROR, "%.120s changed while it was being read", match->path);
        frame_put(&link->output, FRAME_FILE_DATA, call, (struct slice){piece, (size_t)count});
        link_relieve(link);
    }
    return true;
}

bool collect_files(struct link *link, uint32_t call, const struct request *request, uint64_t max_bytes,
                   struct error *err)
{
    CLEANUP(matches_free) struct matches matches = {.max_bytes = max_bytes};
    bool ok = find_matches(&matches, request, err);

    for (size_t i = 0; ok && i < matches.count; i++)
        ok = send_file(link, call, &matches.items[i], err);
    return ok || error_wrap(err, "`outputs`");
}
