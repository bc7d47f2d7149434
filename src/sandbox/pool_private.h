/* What the pool's files share: pool.c places calls, sandbox.c follows one container's life, supply.c
 * decides which containers to start and which to let go, and workspace.c keeps one for a session. */
#pragma once

#include "sandbox/channel.h"
#include "sandbox/engines.h"
#include "sandbox/pool.h"
#include "sandbox/sizing.h"
#include "sandbox/workspace.h"

#include <uthash.h>
#include <utlist.h>

/* How long a party with no sandbox waits before a busy one gives way; how long that one's turn lasts; and how
 * long a sandbox must have been idle to give way to a party that only wants more. */
enum {
    FAIRNESS_US = 1000 * 1000
};

enum sandbox_state {
    SANDBOX_STARTING,
    SANDBOX_SPARE,    /* never used, and nobody's yet */
    SANDBOX_SERVING,  /* a party's */
    SANDBOX_RETIRING, /* takes no calls, and goes when its own have ended */
    SANDBOX_DYING,
    SANDBOX_STATE_COUNT,
};

struct sandbox {
    struct group *group;
    struct party *party; /* while serving or retiring */
    struct channel *channel;
    enum sandbox_state state;
    int64_t ready_at_us;
    int64_t assigned_at_us;
    size_t running;
    size_t asleep, pings;                /* of those */
    int64_t since_us;                    /* when it began to start, or was last vacated */
    struct sandbox *prev, *next;         /* among the group's spares, or the party's serving sandboxes */
    struct sandbox *all_prev, *all_next; /* among the pool's */
};

struct workspace {
    struct party *party;
    struct group
        *home; /* counts it against the rule's limit. A session with volumes of its own runs in another. */
    struct sandbox *sandbox; /* NULL until it has one, and once that is lost */
    bool is_used;
    workspace_lost *lost;
    void *context;
};

/* The callers who may share sandboxes. It exists while it has a sandbox, a call in line or a workspace. */
struct party {
    struct group *group;
    struct workspace *workspace; /* NULL unless the party is a session */
    struct ticket *tickets;
    size_t waiting;
    struct sandbox *sandboxes; /* those serving, oldest first */
    size_t serving;
    size_t owned;              /* serving or retiring */
    size_t asleep;             /* of the calls in those serving */
    int64_t moved_at_us;       /* when its line last moved, or began */
    struct party *prev, *next; /* among the pool's parties with calls in line */
    UT_hash_handle hh;
    char key[];
};

/* Everything made from one spec. It is freed some time after it has come to hold nothing. */
struct group {
    struct pool *pool;
    struct spec *spec;
    char *rule; /* the first that asked for it */
    struct runtime *runtime;
    struct party *parties;
    struct sandbox *spares;
    size_t count[SANDBOX_STATE_COUNT];
    size_t total;
    size_t workspaces;
    bool is_superseded;
    int64_t active_at_us;  /* when a call last came or went */
    int64_t started_at_us; /* when a container last began to start, or became ready */

    /* Starts that failed in a row, and the last one's error. */
    unsigned failures;
    int64_t failed_at_us;
    struct error failure;

    /* Worked out anew by each supply_balance() */
    size_t promised; /* starting containers that a party is counting on */
    bool wants_room; /* a party has waited long at this group's limit */

    UT_hash_handle hh;
};

struct pool {
    struct loop *loop;
    struct pool_settings settings;
    struct engines engines;
    struct group *groups;
    struct party *line;
    struct sandbox *sandboxes;
    size_t count[SANDBOX_STATE_COUNT];
    size_t total;
    size_t workspaces;
    size_t prepared_spares;
    bool wants_room; /* a party has waited long at the pool's limit */
    bool closing;
    struct deferred balance;
    struct timer *soon; /* looks again while calls wait, and replaces spares */
    struct timer *housekeeping;
};

/* pool.c */
void pool_changed(struct pool *pool);

/* Each makes one if there is none. */
struct group *pool_find_group(struct pool *pool, struct spec *spec, const char *rule, struct error *err);
struct party *party_find(struct group *group, struct slice key);

void party_enter_line(struct party *party, struct ticket *ticket, struct call *call);

/* The calls in line end, with `reason` as their loss. */
void party_end_line(struct party *party, const struct error *reason);

size_t party_shortfall(const struct party *party, int64_t now_us);
void party_release_if_unused(struct party *party);

/* sandbox.c */
void sandbox_start(struct group *group, int64_t now_us);
void sandbox_assign(struct sandbox *spare, struct party *party);
bool sandbox_has_room(const struct sandbox *sandbox, const struct call *call);
void sandbox_place(struct sandbox *sandbox, struct call *call);

/* Calls that are still there end, with `reason` as their loss. */
void sandbox_destroy(struct sandbox *sandbox, const struct error *reason);

/* supply.c */

/* Whether starts fail for a lasting reason, and it is too soon to try another. */
bool supply_is_broken(const struct group *group, int64_t now_us);

/* Whether a call has come, run or gone within the idle TTL. */
bool supply_is_in_use(const struct group *group, int64_t now_us);

void supply_balance(struct pool *pool, int64_t now_us);
void supply_spares(struct pool *pool, int64_t now_us);
void supply_expire(struct pool *pool, int64_t now_us);
