/* What the router's files share: router.c passes frames, and router_orphans.c sees to what dead keepers
 * leave. */
#pragma once

#include "guest/inquiry.h"
#include "guest/router.h"

enum call_state {
    CALL_NONE,
    CALL_ARRIVING,
    CALL_SENT,   /* the worker has sent RUN or CANCEL */
    CALL_EXITED, /* EXIT has gone to the worker */
};

/* Enough of a call to end it in its keeper's stead. */
struct call {
    enum call_state state;
    uint32_t id;
    uint32_t owed;   /* credit */
    uint64_t offset; /* of its first frame, in all that the slot's link carries */
    uint64_t earlier_oom_kills;
    bool cancelled;
    bool orphaned;  /* it has no keeper */
    int fork_error; /* if it never had one */

    /* With RUN_BACKGROUND */
    bool in_background;
    size_t max_output_bytes;
    struct process *process; /* once it has started. For the worker, the call is then over */
};

struct slot {
    struct link link; /* its descriptor is -1 while there is no keeper */
    int far_end;      /* the keeper's end of the link, kept to see what a dead one had not read */
    struct call call;
};

struct router {
    const struct guest *guest;
    struct link *link;
    int signals;
    struct server *server;
    struct background background;
    struct inquiries inquiries;
    int64_t inquiries_us; /* when to tend them next */

    unsigned used; /* slots past this have never had a keeper */
    struct slot *slots;
    pid_t *keepers;       /* of each slot, or 0 */
    struct slot *newest;  /* where the last call went, and so where the next frame is likely to go */
    int epoll;            /* has every keeper's link, so that the silent ones cost a wait nothing */
    struct pollfd *fds;   /* FIXED_FDS, then one for each link that is blocked */
    unsigned blocked;     /* links that could not take all their output */
    int64_t sweep_end_us; /* while a dead keeper's processes are being killed, when to give up; else 0 */
    bool has_survivors;
};

/* router.c */

void slot_disconnect(struct router *router, struct slot *slot);

/* Starts a keeper for the slot if it has none. If that fails, its call is an orphan. */
void router_find_keeper(struct router *router, unsigned index);

void router_pass_to_worker(struct router *router, struct slot *slot);

/* Frees the call's slot, and tells the worker unless the call was in the background. */
void router_release(struct router *router, struct call *call);

/* router_orphans.c */

/* Hears of every child that has ended or stopped. */
void router_reap(struct router *router);

/* Kills what dead keepers have left, and then ends their calls. */
void router_tend_orphans(struct router *router);
