/* Looks after the Python fork server (python/server.py), of which a sandbox has at most one.
 *
 * The guest's first process owns it. A keeper that wants a zygote knocks, which is to send the owner one end
 * of a new socket. The owner starts the server if it must, writes a greeting to that socket, and passes it
 * on. A keeper that is the first process knocks on its own door. */
#pragma once

#include "guest/guest.h"
#include "guest/link.h"
#include "guest/request.h"
#include "guest/resident.h"

enum {
    SERVER_FDS = 3
};

struct greeting {
    bool forks;           /* a zygote will speak next */
    struct traits traits; /* that its children must have */
    struct error failure; /* if it does not fork; of kind ERROR_NONE if a new interpreter would do */
};

enum server_state {
    SERVER_STOPPED,
    SERVER_STARTING,
    SERVER_SETTLED, /* `greeting` says how */
};

struct server {
    const struct guest *guest;
    pid_t pid;      /* or 0 */
    pid_t *zygotes; /* of each slot, or 0; in memory that keepers share with the owner */
    int door_outside, door_inside;
    struct resident resident;

    enum server_state state;
    struct request setup; /* the rule's `env`, and as arguments its `preload` */
    struct greeting greeting;
    int control;
    int output; /* while it starts */
    struct buf last_output;
    int64_t deadline_us;
    bool owes_hello;
};

/* It lasts as long as the process. */
bool server_init(struct server *server, const struct guest *guest, struct error *err);

/* In a process forked from the owner: keeps only the means to knock. */
void server_disown(struct server *server);

/* Takes a frame of call 0. */
void server_configure(struct server *server, struct frame *frame, struct link *link);

/* Fills in what the owner must poll, and returns until when. */
int64_t server_watch(const struct server *server, struct pollfd fds[SERVER_FDS]);
void server_tend(struct server *server, const struct pollfd fds[SERVER_FDS], struct link *link);

/* Kills a server that has not finished starting, for it would load what the next call writes. */
void server_interrupt(struct server *server);

/* Takes a `door_outside`. Returns the keeper's end of the socket, or -1 with errno set. */
int server_knock(int door);
