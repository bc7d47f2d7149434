/* What the tools that run a program share: parts of its request, and the reading of its outcome. */
#pragma once

#include "sandbox/tool.h"

/* Adds a frame for each string. */
void process_request_each(struct buf *request, enum frame_type type, const struct strlist *values);

/* Adds a JSON string that the system will take as a C string. `field` is for the error. */
bool process_request_text(struct buf *request, enum frame_type type, struct slice string, const char *field,
                          struct error *err);

/* Adds the rule's environment, the trace context, and the call's own object `env`, which may be absent. */
bool process_request_env(struct buf *request, const struct envelope *envelope, const struct spec *spec,
                         struct slice env, struct error *err);

/* `string` may be absent. */
void process_request_stdin(struct buf *request, struct slice string);

/* Fails, with the reason as a ToolResult gives it, unless the program exited of its own accord. */
bool process_ran_to_its_end(const struct call *call, const struct spec *spec, struct error *err);

/* The JSON object in the last result block. */
bool process_block(const struct call *call, struct slice *object, struct error *err);

/* Sets the payload to the exit code, the output and the files. Output is cut to fit `max_bytes`; files
 * cannot be, so those that do not fit fail the call. */
void process_describe(const struct call *call, size_t max_bytes, struct answer *answer);

/* Concludes a call whose result is the program's exit code, output and files. */
void process_conclude(const struct call *call, const struct spec *spec, size_t max_bytes,
                      struct answer *answer);
