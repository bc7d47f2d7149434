/* Requests about the objects of one namespace, and watches on them. */
#pragma once

#include "net/http.h"
#include "runtime/k8s/login.h"

/* Each is an API group's path, a space, and the resource's name. */
#define API_PODS "/api/v1 pods"
#define API_CONFIG_MAPS "/api/v1 configmaps"
#define API_JOBS "/apis/batch/v1 jobs"
#define API_NETWORK_POLICIES "/apis/networking.k8s.io/v1 networkpolicies"

struct api {
    struct net *net;
    struct kubeconfig config;
    struct login login;
    char *namespace; /* escaped for a path */
};

/* `err` is NULL for a success, and then `object` is the answer. It is ERROR_UNAVAILABLE if trying again may
 * help, ERROR_NO_CAPACITY for a quota, and otherwise ERROR_SANDBOX. `status` is 0 if there was no answer. */
typedef void api_callback(void *context, int status, struct slice object, const struct error *err);

/* Embed it in its owner, zeroed. It serves one request at a time. */
struct api_call {
    struct api *api;
    struct http_exchange *exchange; /* NULL if none is under way */
    api_callback *done;
    void *context;
};

struct api_request {
    const char *method;
    const char *resource;
    const char *name;  /* NULL for the collection */
    struct slice body; /* for PATCH, a merge patch */
};

/* Cancels any request that `call` has under way. */
void api_send(struct api *api, struct api_call *call, struct api_request request, api_callback *done,
              void *context);
void api_cancel(struct api_call *call);

/* Returns the path of a collection, with `rest` after it, to free(). */
char *api_path(const struct api *api, const char *resource, const char *rest);

/* Sets `err` as for an api_callback, given a response that is not a success. Returns false. */
bool api_refusal(struct api *api, int status, struct slice body, struct error *err);

/* Follows a path of names, as in "metadata.name". */
struct slice api_field(struct slice object, const char *path);

/* Any of these may close the watch. */
struct api_watch_events {
    /* Every object that exists follows, as if it had changed. */
    void (*opened)(void *context);
    void (*changed)(void *context, struct slice object, bool is_deleted);

    /* The watch is closed. `err` is NULL if the server ended it in the usual way. */
    void (*ended)(void *context, const struct error *err);
};

/* Embed it in its owner, zeroed. */
struct api_watch {
    struct api *api;
    const struct api_watch_events *events;
    void *context;
    struct http_exchange *exchange; /* NULL while it is closed */
    struct timer *deadline;
    int64_t asked_at_us;
    bool is_open;
    struct buf unread;
};

/* `selector` is a label selector, or is empty. */
void api_watch_open(struct api *api, struct api_watch *watch, const char *resource, const char *selector,
                    const struct api_watch_events *events, void *context);

/* Harmless if it is closed. */
void api_watch_close(struct api_watch *watch);
