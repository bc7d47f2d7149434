/* The connection to a Docker Engine: whether it is up, which API version it speaks, and requests to it. */
#pragma once

#include "net/http.h"
#include "runtime/docker/host.h"
#include "runtime/runtime.h"

#define ENGINE_EXEC_START "{\"Detach\":false,\"Tty\":false}"

enum {
    ENGINE_QUICK_MS = 10000, /* the timeout for what the engine answers from memory */
    ENGINE_SLOW_MS = 60000,  /* and for work on a container */
};

/* A question whether the engine still answers. Embed it in its owner. */
struct engine_check {
    /* Called if the engine answers. If it does not, it goes down, which its owner hears of. */
    void (*passed)(struct engine_check *check);
    uint64_t ping; /* the number of the first ping that can answer it */
    struct engine_check *prev, *next;
};

struct engine {
    struct runtime *runtime; /* its `state`, `outage` and `cores` are kept up to date */
    struct net *net;
    struct host host;
    char version[16];
    bool is_podman;
    bool has_selinux;                       /* so its containers may not read the worker's files */
    void (*changed)(struct engine *engine); /* called at once, so it must raise no event of the runtime */

    struct http_exchange *probe;
    uint64_t pings;
    struct timer *retry;
    uint64_t retry_ms;
    struct engine_check *checks;
};

/* Set `runtime`, `net` and `changed` first. */
bool engine_open(struct engine *engine, const char *url, struct error *err);
void engine_close(struct engine *engine);

static inline bool engine_is_up(const struct engine *engine)
{
    return engine->runtime->state == RUNTIME_UP;
}

/* As http_send(), with the endpoint filled in and the API version put before the path. */
struct http_exchange *engine_send(struct engine *engine, struct http_request request,
                                  struct http_events events, void *context);

/* Asks for a container's standard streams. attach.h reads what comes back. */
struct stream *engine_attach(struct engine *engine, const char *container, const struct stream_events *events,
                             void *context);

/* The same for an exec, which this starts. `path` is that of its `start`. */
struct stream *engine_attach_exec(struct engine *engine, const char *path, const struct stream_events *events,
                                  void *context);

/* Reports that a request got no answer. The engine is down until a ping gets one. */
void engine_lost(struct engine *engine, const struct error *cause);

/* Only while the engine is up. */
void engine_check(struct engine *engine, struct engine_check *check);

/* Harmless if the check is not pending. */
void engine_cancel_check(struct engine *engine, struct engine_check *check);

/* The body as JSON; absent if it is not. */
struct slice engine_json(const struct http_response *response);

/* Whether a request succeeded, given what its `done` was. If not, `err` is `failure`, or the engine's refusal
 * with that `kind`. */
bool engine_succeeded(const struct http_response *response, const struct error *failure, enum error_kind kind,
                      struct error *err);

/* Sets `err` to what the engine said in a response that is not a success. Returns false. */
bool engine_refusal(const struct http_response *response, enum error_kind kind, struct error *err);
