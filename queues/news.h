/* For a queue with no broker, which knows an operation's outcome at once: keeps the `begun` and `released`
 * events until the queue's next turn, since none may come from inside an operation. */
#pragma once

#include "queues/queue.h"

/* A queue embeds it, and sets the members up to `waiting`. */
struct news {
    struct loop *loop;
    struct deferred *turn; /* the queue's, which must call news_tell() */

    /* Called before a delivery's news is told, and may post more. May be NULL. */
    void (*introduce)(struct delivery *delivery);

    /* Called after `released`. */
    void (*discard)(struct delivery *delivery);

    struct delivery *waiting;
};

/* A delivery is told of once in a turn, and only its latest stage. */
void news_post(struct news *news, struct delivery *delivery, enum news_stage stage);

void news_tell(struct news *news);
