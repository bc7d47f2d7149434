/* The standard streams of a command that runs in a pod. */
#pragma once

#include "runtime/k8s/api.h"

struct exec;

/* No event is called from inside an exec function. Any event may close the exec. */
struct exec_events {
    /* It may now be written to. */
    void (*opened)(void *context);
    void (*output)(void *context, struct slice bytes);

    /* The last event. `err` holds the command's standard error, or else what is known of the cause; kinds are
     * as for an api_callback. */
    void (*ended)(void *context, const struct error *err, bool has_last_words);
};

struct exec *exec_open(struct api *api, const char *pod, const char *container, const struct strlist *argv,
                       const struct exec_events *events, void *context);

/* Sends at the end of this turn of the loop. */
void exec_write(struct exec *exec, struct slice bytes);

/* The command's input ends. Accepts NULL. */
void exec_close(struct exec *exec);
