/* The latest bytes of one of a background process's streams, read by offset. Reading changes nothing. */
#pragma once

#include "guest/pattern.h"
#include "wire/frame.h"

struct backlog {
    struct buf bytes;
    uint64_t start; /* the offset of the first, which is how many were dropped */
    bool starts_within_line;
};

struct excerpt {
    struct frame_place place; /* says where to read, and is moved on */
    size_t size;
    char bytes[FRAME_MAX_EXCERPT_BYTES];
};

struct reading {
    struct pattern *filter; /* NULL for all bytes */
    size_t max_bytes;       /* at least a character's */
    bool is_final;          /* no more will come, so an unfinished character or line is not held back */
};

static inline uint64_t backlog_end(const struct backlog *backlog)
{
    return backlog->start + backlog->bytes.size;
}

void backlog_append(struct backlog *backlog, struct slice bytes, size_t max_bytes);

/* Fills an empty excerpt with whole characters, or with a filter, whole lines. Only a filter can fail. */
bool backlog_read(const struct backlog *backlog, const struct reading *reading, struct excerpt *excerpt,
                  struct error *err);
