/* A ToolResult, as toolq writes it. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Room that everything but the payload fits in, as long as names are of ordinary length. */
enum {
    RESULT_OVERHEAD_BYTES = 1024
};

/* What a run took. */
struct cost {
    int64_t run_us;
    int64_t cpu_us;
    int64_t peak_memory_bytes;
};

/* What goes in `metadata`. An empty or NULL member is left out. */
struct result_facts {
    struct slice job_id;
    struct slice trace_id;
    const char *tool;
    const char *rule;
    const char *executor;
    const char *mode;
    const char *container_id;
    const char *worker;
    unsigned attempt;
    int64_t queue_us;
    const struct cost *cost;
};

struct result {
    const struct error *failure; /* NULL on success */
    struct slice payload;        /* JSON for `result`; null if empty */
    struct slice tool_result;    /* instead of those two: a ToolResult that the tool wrote, validated */
    bool is_relayed; /* another pool wrote `tool_result`, whose kind of error and costs then stand */
    bool is_pending; /* instead of all those: the final result is to come */
    struct result_facts facts;
};

/* Appends the result, and returns its kind of error: ERROR_TOOL_ERROR for any that is relayed. */
enum error_kind result_write(struct buf *out, const struct result *result);

/* The kind of error of a result that has been written. One that toolq does not know is ERROR_TOOL_ERROR. */
enum error_kind result_kind(struct slice result);

/* Appends the result of an earlier job, as the answer to `job_id`. */
void result_repeat(struct buf *out, struct slice first, struct slice job_id);

/* Appends what result_write() made of a program's output, with that output cut so that the whole takes at
 * most `max_bytes`. Returns false if it still takes more with no output left. */
bool result_cut(struct buf *out, struct slice result, size_t max_bytes);

/* Appends the failure `too_large` that stands in for `result`, with toolq's own metadata from it. */
void result_refuse(struct buf *out, struct slice result, const struct error *too_large);

/* Cuts `result` to `max_bytes` if it `is_output` and that is enough, and otherwise refuses it. */
void result_fit(struct buf *result, size_t max_bytes, bool is_output, const struct error *too_large);

/* Appends the members that tell of a cost, to an object being written. */
void result_put_cost(struct buf *out, const struct cost *cost);
