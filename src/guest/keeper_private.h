/* What a keeper's files share: keeper.c starts a call and watches it, and keeper_finish.c ends it. */
#pragma once

#include "guest/capture.h"
#include "guest/keeper.h"
#include "guest/meter.h"
#include "guest/python.h"
#include "guest/request.h"
#include "guest/tree.h"

enum call_state {
    CALL_NONE,
    CALL_ARRIVING,
    CALL_WAITING, /* for a process from the fork server */
    CALL_RUNNING,
    CALL_OVER, /* and yet to be reported */
};

struct call {
    enum call_state state;
    uint32_t id;
    uint32_t owed; /* credit */
    struct frame_run run;
    struct tree tree;
    uint64_t earlier_oom_kills;
    int64_t kill_us; /* when its grace ends, if it is cancelled */
    int64_t started_us;
    int64_t flushed_us;
    int64_t look_us; /* when to see next whether it sleeps */
    int64_t asleep_since_us;
    int64_t presumed_asleep_us; /* until when it is not worth looking */
    bool started, cancelled, faulted, asleep;
    bool said_waiting, said_started;
};

struct keeper {
    const struct guest *guest;
    struct link *link;
    struct wiper *wiper;
    int signals;
    struct server *server;
    struct python python;
    struct meter meter;

    struct call call;
    struct error fault;
    struct request request;
    struct capture out, err;
    int64_t flush_us; /* until when output is being held, or NEVER */
};

/* The processes that this one reaps itself. */
static inline struct tree own_tree(const struct keeper *keeper)
{
    return (struct tree){.server = &keeper->server->pid, .zygote = *keeper->python.zygote.pid};
}

/* Kills what is left of a call that is over, reports it, and makes the sandbox ready for the next. */
void keeper_finish(struct keeper *keeper);
