/* The router's side of a session's lasting interpreter, which runs the Python calls that have `persist`.
 *
 * A keeper knocks at its door as at the fork server's (server.h). The first knock makes the router fork a
 * steward (steward.h), which answers the door, one call at a time, for as long as its interpreter lives. */
#pragma once

#include "guest/guest.h"

#include <poll.h>

struct server;

enum resident_history {
    RESIDENT_NEVER_RAN,
    RESIDENT_HAS_RUN,
    RESIDENT_LOSS_TOLD,
};

/* In memory that the steward shares with the router, so that it outlasts a steward. */
struct resident_record {
    enum resident_history history;
    pid_t zygote; /* the steward's, or 0 */
};

struct resident {
    int door_outside, door_inside;
    pid_t steward; /* or 0 */
    struct resident_record *record;
};

/* It lasts as long as the process. Leaves errno on failure. */
bool resident_init(struct resident *resident);

/* What the router must poll, and what it does when that has an event. */
struct pollfd resident_watch(const struct resident *resident);
void resident_answer_door(struct server *server);

/* Takes what waitpid() said of any child. Returns whether that was a steward which may have left processes.
 */
bool resident_reap(struct resident *resident, pid_t pid, int status);

/* Turns away the keeper at the other end of `caller`. Returns whether it was still there. */
bool resident_refuse(int caller, const struct error *reason);

/* Does so because the variables that its call expects are gone. */
void resident_tell_loss(struct resident *resident, int caller);
