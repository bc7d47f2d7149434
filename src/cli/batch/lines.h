/* Splits what a descriptor gives into lines, holding little more than one line of the longest size. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#include <sys/types.h>

struct line {
    struct slice text; /* without a BOM or trailing white space; valid until the reader is next used */
    size_t number;     /* from 1, counting blank lines */
    off_t offset;      /* of its first byte */
    bool too_long;     /* `text` is only its beginning */
    bool unfinished;   /* no newline ends it */
};

/* Set the first three members, and zero the rest. */
struct lines {
    int fd;
    const char *name; /* for messages */
    size_t limit;

    struct buf held;
    off_t offset;   /* of `held`, from where reading began */
    size_t given;   /* bytes of `held` that the last line took */
    size_t scanned; /* bytes of `held` known to have no newline */
    size_t count;
    bool skipping; /* the rest of a line that is too long */
    bool ended;    /* the descriptor has no more, though `held` may */
};

#define AUTO_LINES CLEANUP(lines_free)

/* Leaves the descriptor open. */
void lines_free(struct lines *lines);

/* Gives the next line among the bytes read so far. If there is none, fill, unless `ended` is set. */
bool lines_take(struct lines *lines, struct line *line);

/* Reads once. */
bool lines_fill(struct lines *lines, struct error *err);

/* Takes and fills until there is a line that is not blank. At the end of the file its text is empty. */
bool lines_read(struct lines *lines, struct line *line, struct error *err);

/* Returns to where reading began. */
bool lines_rewind(struct lines *lines, struct error *err);
