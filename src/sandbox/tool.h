/* Tools: each turns an envelope into a request for a guest, and the guest's outcome into a result. */
#pragma once

#include "config/policy.h"
#include "sandbox/call.h"

/* What a finished call has to say. Its slices point into the call. */
struct answer {
    struct error failure;     /* of kind ERROR_NONE on success */
    struct buf payload;       /* JSON; empty for none */
    struct slice tool_result; /* instead of those two: the tool's own ToolResult */
    bool is_output;           /* the result is a program's output, and not a value */
    struct cost cost;
};

struct tool {
    /* Adds to the call's request. Fails with ERROR_INVALID if the arguments are wrong. */
    bool (*prepare)(struct call *call, const struct envelope *envelope, const struct spec *spec,
                    struct error *err);

    /* `max_bytes` bounds what it puts in the answer. */
    void (*conclude)(const struct call *call, const struct spec *spec, size_t max_bytes,
                     struct answer *answer);
};

extern const struct tool ping_tool, shell_tool, python_tool, import_tool, worker_command_tool;
extern const struct tool process_output_tool, process_kill_tool;
extern const struct tool read_file_tool, write_file_tool, edit_file_tool, grep_tool, glob_tool;

/* The seconds that one run may take. */
double tool_timeout(const struct envelope *envelope, const struct rule *rule);

/* Chooses the tool for a routed envelope, and fills in the call. `spec` is one of the route's target. */
const struct tool *tool_prepare(struct call *call, const struct envelope *envelope, const struct route *route,
                                const struct spec *spec, size_t max_result_bytes, struct error *err);

/* Takes in a run that has ended. Returns false, with no answer yet, if the call is to be run once more. */
bool tool_conclude(const struct tool *tool, struct call *call, const struct spec *spec, size_t max_bytes,
                   struct answer *answer);

/* Frees what tool_prepare() and the runs left in the call. Harmless if repeated. */
void tool_release(struct call *call);
