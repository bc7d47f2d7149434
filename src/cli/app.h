/* The event loop of a command that runs one, with TERM, INT and HUP turned into a callback. */
#pragma once

#include "net/net.h"

struct app {
    struct loop *loop;
    struct net *net;
    int signal; /* the last that came, or 0 */

    loop_callback *interrupted;
    void *context;
    struct timer *trim;
    uv_signal_t handlers[3];
};

/* The struct must stay where it is until app_close(). */
bool app_open(struct app *app, loop_callback *interrupted, void *context, struct error *err);
void app_close(struct app *app);
