/* A keeper's end of the conversation with its zygote (python/server.py), which forks a child for each Python
 * call, and reaps that call's processes in the keeper's stead. Tool code can kill, stop or change both, so
 * nothing here waits for them without a bound. */
#pragma once

#include "guest/server.h"
#include "guest/tree.h"

enum zygote_state {
    ZYGOTE_ABSENT,
    ZYGOTE_CALLED,  /* the greeting is yet to come */
    ZYGOTE_REFUSED, /* the greeting says why there is none */
    ZYGOTE_FORKING,
    ZYGOTE_READY, /* a child waits */
    ZYGOTE_BUSY,  /* the child has been given a call, or dismissed */
    ZYGOTE_EMPTY, /* it has reaped its last descendant */
};

enum {
    REPORT_FORKED = 1,
    REPORT_REAPED,
    REPORT_REAPED_LAST,
    REPORT_KILLED_LAST, /* the child had parked, and started nothing. It is yet to be reaped */
};

struct zygote_report {
    int64_t kind;
    int64_t pid;
    int64_t zygote; /* if forked */
    int64_t status, cpu_us, peak_memory_bytes;
};

struct zygote {
    int door;
    bool is_steward; /* see steward.h. Its child is as earlier calls left it */
    pid_t *pid;      /* where the router looks for it */
    enum zygote_state state;
    int fd; /* to poll; -1 if there is none */
    pid_t child;
    bool only_corpse_is_left; /* while BUSY: nothing of the call can run any more */
    struct greeting greeting;
};

void zygote_init(struct zygote *zygote, int door, pid_t *pid);

/* From ABSENT. */
bool zygote_call(struct zygote *zygote, struct error *err);

/* Takes in all that it has said. What it reaped is added to `tree`. */
void zygote_listen(struct zygote *zygote, struct tree *tree);

/* From READY: hands the child its descriptors, or lets the zygote go if the child is not as it should be. */
bool zygote_hand_over(struct zygote *zygote, const struct command *command);

/* From READY: has the child exit unused. */
void zygote_dismiss(struct zygote *zygote);

/* From EMPTY; harmless otherwise. */
void zygote_fork_next(struct zygote *zygote);

/* Continues it, in case it was stopped. */
void zygote_nudge(const struct zygote *zygote);

/* Kills what the call left. If that leaves the zygote anything but EMPTY, the keeper must find the rest. */
void zygote_kill_call(struct zygote *zygote, struct tree *tree);

/* To ABSENT. The zygote and an unused child exit on seeing that. */
void zygote_drop(struct zygote *zygote);
