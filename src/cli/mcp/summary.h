/* A ToolResult, cut down to what a model can use. */
#pragma once

#include "base/buf.h"

/* Starts zeroed. */
struct summary {
    struct buf json;   /* an object: `error_kind` and `error` after a failure, and the members of `result` */
    struct buf images; /* image blocks, each after a comma */
    size_t image_count;
    bool is_error;
};

/* Each text, and each list, keeps about `max_bytes`. Binary data becomes an image or a remark. */
void summary_make(struct summary *summary, struct slice tool_result, size_t max_bytes);
void summary_free(struct summary *summary);
