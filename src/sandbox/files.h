/* A call's files, in the form that `files` has in arguments and results: a path maps to text, or to
 * {"base64": ..., "mode": "0755"}. Each JSON argument here may be absent. */
#pragma once

#include "sandbox/outcome.h"

bool files_request(struct buf *request, struct slice files, struct error *err);
void files_request_one(struct buf *request, struct slice path, uint32_t mode, struct slice content);
bool files_request_outputs(struct buf *request, struct slice globs, struct error *err);
bool files_request_cwd(struct buf *request, struct slice cwd, struct error *err);

/* Each replaces what the buffer holds. */
bool files_read_path(struct buf *path, struct slice string, struct error *err);
bool files_read_content(struct buf *content, uint32_t *mode, struct slice value, struct error *err);

/* Appends the value for one file. `mode` may be NULL. */
void files_describe_content(struct buf *out, struct slice content, const unsigned *mode);

/* Appends a JSON object. */
void files_describe(struct buf *out, const struct output_file *files);
