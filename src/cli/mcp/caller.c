#include "cli/mcp/caller.h"

#include "base/json.h"
#include "base/random.h"
#include "cli/cli.h"
#include "cli/connect.h"
#include "wire/result.h"

#include <uthash.h>

enum {
    MAX_CALLS = 1024,
    MAX_BYTES = 64 * 1024 * 1024,
    CLOSE_INTERVAL_MS = 100,
    CLOSE_PATIENCE_MS = 3000, /* clients kill a server that lingers */
};

struct caller_call {
    char *job_id;
    struct buf unsent; /* the envelope, until there is a client that is ready */
    size_t size;
    caller_answer *answer; /* NULL once it is cancelled */
    void *context;
    UT_hash_handle hh;
};

enum link_state {
    LINK_NONE,
    LINK_CONNECTING,
    LINK_READY,
    LINK_CLOSING,
};

struct caller {
    struct net *net;
    const struct config *config;
    struct session_name name;
    struct client *client;
    enum link_state link;
    struct caller_call *calls;
    size_t bytes;
    struct timer *turn;
    struct timer *deadline;

    bool may_be_open; /* a call may have run since the last `session_close` was sent */
    bool awaits_close;
    bool is_done; /* nothing more is to be sent */
    loop_callback *closed;
    void *context;
};

static void forget(struct caller *caller, struct caller_call *call)
{
    HASH_DEL(caller->calls, call);
    caller->bytes -= call->size;
    buf_free(&call->unsent);
    free(call->job_id);
    free(call);
}

static void finish(struct caller *caller, struct caller_call *call, struct slice result)
{
    caller_answer *answer = call->answer;
    void *context = call->context;

    forget(caller, call);
    if (answer)
        answer(context, result);
}

static void fail(struct caller *caller, struct caller_call *call, const struct error *err)
{
    AUTO_BUF struct buf result = {0};

    result_write(&result, &(struct result){.failure = err});
    finish(caller, call, buf_slice(&result));
}

static void fail_all(struct caller *caller, const struct error *cause)
{
    struct error err;

    cli_say("%s", cause->message);
    error_set(&err, ERROR_WORKER_LOST, "the workers are out of reach, and the call may or may not run: %s",
              cause->message);
    while (caller->calls)
        fail(caller, caller->calls, &err);
}

static void hang_up(struct caller *caller)
{
    if (caller->link == LINK_CONNECTING || caller->link == LINK_READY) {
        caller->link = LINK_CLOSING;
        caller->client->ops->close(caller->client);
    }
}

static void send_call(struct caller *caller, struct caller_call *call)
{
    caller->client->ops->send(caller->client, slice_of(call->job_id), buf_slice(&call->unsent));
    caller->may_be_open |= !caller->closed;
    buf_free(&call->unsent);
}

static void on_ready(void *context)
{
    struct caller *caller = context;

    caller->link = LINK_READY;
    for (struct caller_call *call = caller->calls; call; call = call->hh.next)
        send_call(caller, call);
}

static void on_reply(void *context, struct slice job_id, struct slice text)
{
    struct caller *caller = context;
    struct caller_call *call;
    struct slice result;
    struct error err;

    HASH_FIND(hh, caller->calls, job_id.data, job_id.size, call);
    if (!call)
        return;
    caller->may_be_open |= !call->answer;
    if (caller->closed)
        timer_start(caller->turn, 0);
    if (json_parse(text, &result, &err)) {
        finish(caller, call, result);
    } else {
        error_wrap(&err, "the reply is not a ToolResult");
        err.kind = ERROR_NO_RESULT;
        fail(caller, call, &err);
    }
}

static void on_failed(void *context, const struct error *err)
{
    fail_all(context, err);
    hang_up(context);
}

static void on_closed(void *context)
{
    struct caller *caller = context;

    caller->link = LINK_NONE;
    timer_start(caller->turn, 0);
}

static bool open_link(struct caller *caller, struct error *err)
{
    static const struct client_events events = {
        .ready = on_ready, .reply = on_reply, .failed = on_failed, .closed = on_closed};

    caller->client = connect_to_workers(caller->net, caller->config, err);
    if (!caller->client)
        return false;
    caller->client->events = &events;
    caller->client->context = caller;
    caller->link = LINK_CONNECTING;
    return true;
}

static void write_envelope(struct buf *out, const struct session_name *name, const char *tool,
                           struct slice arguments, struct slice timeout)
{
    buf_append_byte(out, '{');
    json_put_text(out, "tool", tool);
    json_put_text(out, "session_id", name->session_id);
    json_put_raw(out, "permission_context", SLICE("{\"session\":{"));
    json_put_text(out, "tenant_id", name->tenant);
    json_put_text(out, "user_id", name->user);
    buf_append(out, SLICE("}}"));
    if (timeout.size > 0)
        json_put_raw(out, "timeout_seconds", timeout);
    json_put_raw(out, "arguments", arguments);
    buf_append_byte(out, '}');
}

static struct caller_call *add_call(struct caller *caller, const char *tool, struct slice arguments,
                                    struct slice timeout, caller_answer *answer, void *context)
{
    struct caller_call *call = mem_alloc(sizeof(*call));

    *call = (struct caller_call){
        .job_id = random_name("mcp", '-'), .size = arguments.size, .answer = answer, .context = context};
    write_envelope(&call->unsent, &caller->name, tool, arguments, timeout);
    HASH_ADD_KEYPTR(hh, caller->calls, call->job_id, strlen(call->job_id), call);
    caller->bytes += call->size;
    if (caller->link == LINK_READY)
        send_call(caller, call);
    else
        timer_start(caller->turn, 0);
    return call;
}

static void give_up(void *context)
{
    struct caller *caller = context;

    cli_say("the session %s may still be open; if so, it ends after `session_ttl_seconds`",
            caller->name.session_id);
    caller->is_done = true;
    timer_stop(caller->deadline);
    timer_start(caller->turn, 0);
}

static void on_session_closed(void *context, struct slice result)
{
    struct caller *caller = context;

    caller->awaits_close = false;
    if (!caller->is_done && !json_is_true(json_get(result, "success")))
        give_up(caller);
    else if (caller->calls)
        timer_start(caller->turn, CLOSE_INTERVAL_MS);
}

/* A cancelled call that is still in the queue can pass `session_close` and open the session again, so that is
 * repeated until every call has been heard of. */
static void close_session(struct caller *caller)
{
    if (caller->awaits_close)
        return;
    if (!caller->may_be_open && !caller->calls) {
        caller->is_done = true;
        return;
    }
    caller->may_be_open = false;
    caller->awaits_close = true;
    add_call(caller, builtin_traits(BUILTIN_SESSION_CLOSE)->name, SLICE("{}"), SLICE(""), on_session_closed,
             caller);
}

static void take_turn(void *context)
{
    struct caller *caller = context;
    struct error err;

    if (caller->closed && !caller->is_done)
        close_session(caller);
    if (caller->closed && caller->is_done) {
        timer_stop(caller->deadline);
        hang_up(caller);
        if (caller->link == LINK_NONE)
            caller->closed(caller->context);
    } else if (caller->link == LINK_NONE && caller->calls && !open_link(caller, &err)) {
        fail_all(caller, &err);
    }
}

struct caller *caller_open(struct net *net, const struct config *config, struct session_name name,
                           struct error *err)
{
    struct caller *caller = mem_alloc(sizeof(*caller));

    *caller = (struct caller){
        .net = net,
        .config = config,
        .name = name,
        .turn = timer_new(net_loop(net), take_turn, caller),
        .deadline = timer_new(net_loop(net), give_up, caller),
    };
    if (open_link(caller, err))
        return caller;
    caller_free(caller);
    return NULL;
}

struct caller_call *caller_call(struct caller *caller, const char *tool, struct slice arguments,
                                struct slice timeout, caller_answer *answer, void *context, struct error *err)
{
    if (HASH_COUNT(caller->calls) < MAX_CALLS && caller->bytes < MAX_BYTES)
        return add_call(caller, tool, arguments, timeout, answer, context);
    error_set(err, ERROR_NO_CAPACITY, "too many calls are under way: wait for some, and call again");
    return NULL;
}

void caller_cancel(struct caller *caller, struct caller_call *call)
{
    struct client *client = caller->client;
    struct slice job_id = slice_of(call->job_id);

    call->answer = NULL;
    if (call->unsent.size > 0 || (client->ops->recall && client->ops->recall(client, job_id))) {
        forget(caller, call);
    } else if (client->ops->abandon) {
        client->ops->abandon(client, job_id);
        forget(caller, call);
    }
}

void caller_close(struct caller *caller, bool keep_session, loop_callback *closed, void *context)
{
    caller->closed = closed;
    caller->context = context;
    caller->is_done = keep_session;
    timer_start(caller->deadline, CLOSE_PATIENCE_MS);
    timer_start(caller->turn, 0);
}

void caller_free(struct caller *caller)
{
    while (caller->calls)
        forget(caller, caller->calls);
    timer_free(caller->deadline);
    timer_free(caller->turn);
    free(caller);
}
