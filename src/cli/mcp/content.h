/* The result of `tools/call`. */
#pragma once

#include "base/buf.h"

/* Appends `content`, `isError` and perhaps `structuredContent` to an object being written. The text and the
 * structure say the same, for clients differ in which they give to the model. */
void content_put(struct buf *out, struct slice tool_result, size_t max_text_bytes, bool structured);
