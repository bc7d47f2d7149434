/* Where records wait for their turn: a file of JSON Lines in order of arrival, with an index by line of
 * input. The index is in memory for the lines whose turn is near, and in a nameless file for the others. A
 * record that comes and goes between two calls of spill_settle() never reaches the disk. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/types.h>

enum {
    SPILL_NEAR_LINES = 4096
};

struct place {
    size_t line; /* 0 if that line has no record here */
    off_t offset;
    size_t size; /* 0 for a blank line, which has a turn but no record */
};

struct spill {
    int fd;
    char *name;
    size_t next;    /* the line whose turn it is; the owner advances it */
    size_t highest; /* of the lines ever put */
    off_t size;     /* of the file */

    struct buf unwritten; /* continues the file */
    struct place near[SPILL_NEAR_LINES];
    int index_fd;
    size_t highest_far;
    off_t released; /* the file is a hole up to here */
    off_t mark;     /* and is of no more use up to here, once `marked_line` has had its turn */
    size_t marked_line;
};

/* Opens or creates the file, and leaves what it holds out of the index. With no `path` it has no name. */
struct spill *spill_open(const char *path, mode_t mode, struct error *err);

/* Accepts NULL. */
void spill_free(struct spill *spill);

bool spill_put(struct spill *spill, size_t line, struct slice record, struct error *err);

/* Indexes a record that the file holds already. */
bool spill_index(struct spill *spill, struct place place, struct error *err);

/* `line` must not have had its turn. */
bool spill_find(struct spill *spill, size_t line, struct place *place, struct error *err);

/* Appends the record at that place. */
bool spill_read(struct spill *spill, struct place place, struct buf *out, struct error *err);

/* Writes all that was put. */
bool spill_flush(struct spill *spill, struct error *err);

/* Writes what still waits, and gives back the space of records that have had their turn. */
bool spill_settle(struct spill *spill, struct error *err);

static inline bool spill_is_empty(const struct spill *spill)
{
    return spill->highest < spill->next;
}
