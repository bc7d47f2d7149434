/* Makes calls in one session, and closes that at the end. It connects again after a broker has failed. */
#pragma once

#include "queues/client.h"

struct caller;
struct caller_call;

struct session_name {
    const char *session_id;
    const char *tenant; /* may be NULL */
    const char *user;   /* likewise */
};

/* Gets a ToolResult that is valid JSON, during the call. It never comes from inside a function below. */
typedef void caller_answer(void *context, struct slice result);

/* `config` and the strings of `name` must outlive the caller. */
struct caller *caller_open(struct net *net, const struct config *config, struct session_name name,
                           struct error *err);

/* `arguments` is an object, and `timeout` is JSON for `timeout_seconds`, or absent. Fails with
 * ERROR_NO_CAPACITY while too much is under way. */
struct caller_call *caller_call(struct caller *caller, const char *tool, struct slice arguments,
                                struct slice timeout, caller_answer *answer, void *context,
                                struct error *err);

/* No answer comes, and the call is killed if its queue has a way to. */
void caller_cancel(struct caller *caller, struct caller_call *call);

/* Each call must have been answered or cancelled. Closes the session too unless it is to be kept, giving up
 * on that after a few seconds. `closed` follows, after which the caller can be freed. */
void caller_close(struct caller *caller, bool keep_session, loop_callback *closed, void *context);
void caller_free(struct caller *caller);
