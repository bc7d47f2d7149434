#include "cli/batch/spill.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    UNWRITTEN_BYTES = 1024 * 1024,
    RELEASE_BYTES = 8 * 1024 * 1024,
};

static int open_nameless(const char *prefix)
{
    AUTO_FREE char *path = mem_format("%s.XXXXXX", prefix);
    int fd = mkostemp(path, O_CLOEXEC);

    if (fd >= 0)
        unlink(path);
    return fd;
}

struct spill *spill_open(const char *path, mode_t mode, struct error *err)
{
    /* /tmp is often in memory. */
    const char *directory = slice_of(getenv("TMPDIR")).size > 0 ? getenv("TMPDIR") : "/var/tmp";
    AUTO_FREE char *prefix = path ? mem_strdup(path) : mem_format("%s/toolq", directory);
    struct spill *spill = mem_alloc(sizeof(*spill));

    spill->name = path ? mem_strdup(path) : mem_format("a temporary file in %s (see TMPDIR)", directory);
    spill->next = 1;
    spill->fd = -1;
    spill->index_fd = open_nameless(prefix);
    if (spill->index_fd >= 0)
        spill->fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, mode) : open_nameless(prefix);
    if (spill->fd >= 0)
        return spill;
    error_from_errno(err, "cannot create %s", spill->name);
    spill_free(spill);
    return NULL;
}

void spill_free(struct spill *spill)
{
    if (!spill)
        return;
    if (spill->fd >= 0)
        close(spill->fd);
    if (spill->index_fd >= 0)
        close(spill->index_fd);
    buf_free(&spill->unwritten);
    free(spill->name);
    free(spill);
}

static bool write_at(const struct spill *spill, int fd, struct slice bytes, off_t offset, struct error *err)
{
    while (bytes.size > 0) {
        ssize_t count = pwrite(fd, bytes.data, bytes.size, offset);

        if (count < 0)
            return error_from_errno(err, "cannot write %s", spill->name);
        bytes = slice_after(bytes, (size_t)count);
        offset += count;
    }
    return true;
}

static bool read_at(const struct spill *spill, int fd, void *room, size_t size, off_t offset,
                    struct error *err)
{
    errno = ENODATA; /* for a short read */
    return pread(fd, room, size, offset) == (ssize_t)size ||
           error_from_errno(err, "cannot read %s", spill->name);
}

static off_t index_offset(size_t line)
{
    return (off_t)(line * sizeof(struct place));
}

bool spill_index(struct spill *spill, struct place place, struct error *err)
{
    spill->highest = MAX(spill->highest, place.line);
    if (place.line < spill->next + SPILL_NEAR_LINES) {
        spill->near[place.line % SPILL_NEAR_LINES] = place;
        return true;
    }
    spill->highest_far = MAX(spill->highest_far, place.line);
    return write_at(spill, spill->index_fd, (struct slice){(const char *)&place, sizeof(place)},
                    index_offset(place.line), err);
}

bool spill_put(struct spill *spill, size_t line, struct slice record, struct error *err)
{
    struct place place = {line, spill->size + (off_t)spill->unwritten.size, record.size};

    if (record.size > 0) {
        buf_append(&spill->unwritten, record);
        buf_append_byte(&spill->unwritten, '\n');
    }
    return spill_index(spill, place, err) &&
           (spill->unwritten.size < UNWRITTEN_BYTES || spill_flush(spill, err));
}

bool spill_find(struct spill *spill, size_t line, struct place *place, struct error *err)
{
    *place = spill->near[line % SPILL_NEAR_LINES];
    if (place->line == line)
        return true;
    *place = (struct place){0};
    return line > spill->highest_far ||
           read_at(spill, spill->index_fd, place, sizeof(*place), index_offset(line), err);
}

bool spill_read(struct spill *spill, struct place place, struct buf *out, struct error *err)
{
    if (place.offset >= spill->size) {
        buf_append(out, (struct slice){spill->unwritten.data + (place.offset - spill->size), place.size});
        return true;
    }
    if (!read_at(spill, spill->fd, buf_reserve(out, place.size), place.size, place.offset, err))
        return false;
    buf_commit(out, place.size);
    return true;
}

bool spill_flush(struct spill *spill, struct error *err)
{
    if (!write_at(spill, spill->fd, buf_slice(&spill->unwritten), spill->size, err))
        return false;
    spill->size += (off_t)spill->unwritten.size;
    buf_clear(&spill->unwritten);
    return true;
}

/* A file system that cannot make holes just keeps the space until the end. */
static void release_space(struct spill *spill)
{
    if (spill->next <= spill->marked_line)
        return;
    if (spill->mark - spill->released >= RELEASE_BYTES) {
        fallocate(spill->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, spill->mark);
        spill->released = spill->mark;
    }
    spill->mark = spill->size;
    spill->marked_line = spill->highest;
}

bool spill_settle(struct spill *spill, struct error *err)
{
    if (spill_is_empty(spill))
        buf_clear(&spill->unwritten);
    release_space(spill);
    return spill_flush(spill, err);
}
