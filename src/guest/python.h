/* Finds each of a keeper's Python calls a process: a child of the slot's zygote, a new interpreter, or
 * the session's lasting one. Each gets the call's order (python/orders.py) in a file. */
#pragma once

#include "guest/zygote.h"

struct python {
    struct zygote zygote;
    int resident_door;
    struct request *setup;  /* the server's */
    bool child_was_exposed; /* a call that it knows nothing of has run since it was forked */

    /* Of the present call */
    const struct request *request;
    struct command command;
    int order;
    off_t order_size;
    unsigned attempts;
    bool wants_new_interpreter;
    bool may_park; /* see python/parking.py */

    /* While a steward stands in for `zygote` */
    struct zygote own_zygote;
    pid_t resident_parent;
};

enum python_progress {
    PYTHON_WAITING, /* try again when the zygote has spoken */
    PYTHON_FORKED,
    PYTHON_SPAWNED,
    PYTHON_FAILED,
};

void python_init(struct python *python, struct server *server, pid_t *zygote_pid);

/* Takes over the command's standard output and error, until python_end(). */
void python_begin(struct python *python, const struct request *request, const struct command *command,
                  uint64_t run_flags);

/* Starts the call if it can, and then sets the main process and root of `tree`. */
enum python_progress python_advance(struct python *python, struct tree *tree, struct error *err);

/* Whether a forked child that is gone had taken its order. If not, the call can be given to another. */
bool python_has_begun(const struct python *python);

/* Whether the call can be reported already, for all that is left is to reap its killed child. */
bool python_has_parked(const struct python *python);

/* Sends what a tool's runner answered, if anything, as a result block of at most one byte over the limit. */
void python_send_answer(struct python *python, struct link *link, uint32_t call, uint64_t max_bytes);

/* Follows every call, of any kind, and has the next child forked. */
void python_end(struct python *python);
