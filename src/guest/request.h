/* What a call asks for, gathered from its frames. Files and input are written out as they come. One struct
 * serves call after call, and keeps its buffers. */
#pragma once

#include "guest/spawn.h"
#include "wire/frame.h"

struct request {
    const char *path; /* of the call's directory */
    bool is_lasting;  /* that is the guest's `workdir` */
    int directory;    /* -1 until the call needs it */

    /* Where FRAME_ASIDE leads: a directory that goes with the call. It is `path`, unless that lasts. */
    const char *aside_path;
    int aside; /* -1 until the call needs it */

    /* Each word ends with NUL. */
    struct buf args, env, globs;
    size_t inherited_env_bytes;

    struct buf cwd;
    struct buf file_name; /* the last */
    int file;
    int input;
    struct buf argv, envp, scratch;
};

/* Calls run in `workdir`, or if that is NULL in `own_path`. Both must outlive the request. */
void request_init(struct request *request, const char *own_path, const char *workdir);

/* Makes the call's own directory now, and not when it is needed. */
bool request_prepare(struct request *request, struct error *err);

/* Takes an ARG, ENV, CWD, STDIN, GLOB, FILE or FILE_DATA frame. */
bool request_add(struct request *request, struct frame *frame, struct error *err);

/* Fills in the words, directories and standard input of `command`, which are valid until request_reset(). */
bool request_complete(struct request *request, uint64_t run_flags, struct command *command,
                      struct error *err);

/* The guest's variables and the request's, as for execve(). Valid until the request changes. */
char **request_environment(struct request *request);

/* The words of `env` that came in frames. */
struct slice request_own_variables(const struct request *request);

/* Forgets the call, but leaves its directories on disk. */
void request_reset(struct request *request);

/* The directory for calls in a slot, as a string to free(). */
char *request_path(const char *work, unsigned slot);
