/* A line of a batch's output: a ToolResult whose metadata names the line of input that it answers. */
#pragma once

#include "cli/batch/lines.h"

/* What ties a result to its line. */
struct origin {
    size_t line;
    uint32_t hash; /* of the line's text; it guards against mistakes, not forgery */
};

/* Slices point into the text that was parsed. */
struct record {
    struct slice json;
    struct slice metadata;
    struct slice job_id; /* quoted */
    struct slice kind;   /* quoted; absent on success */
    bool retryable;
    struct origin origin; /* zero in a result as a worker sends it */
};

struct origin origin_of(const struct line *line);

bool record_parse(struct record *record, struct slice text, struct error *err);

/* Whether `text` could be a record that was cut short. */
bool record_may_begin(struct slice text);

/* Appends a worker's result as one line, with no newline. A `job_id` other than NULL replaces its own. */
void record_write(struct buf *out, const struct record *result, struct origin origin, const char *job_id);
