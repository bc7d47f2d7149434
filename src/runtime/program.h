/* One run of a program on the worker's host that answers a short question, such as a credential helper. */
#pragma once

#include "base/loop.h"
#include "base/slice.h"

struct program;

/* `output` is what it printed, even if it failed; `err` quotes nothing of that. The program is freed
 * afterwards, and must not be cancelled. */
typedef void program_callback(void *context, struct slice output, const struct error *err);

struct program_request {
    char **argv; /* the first is looked for on PATH */
    char **env;  /* NULL for the worker's */
    const char *input;
};

struct program *program_start(struct loop *loop, const struct program_request *request,
                              program_callback *done, void *context, struct error *err);

/* Kills and frees a program that is not done. Accepts NULL. */
void program_cancel(struct program *program);
