/* One container: launch.c takes it from a spec to a running guest, and container.c from there, or from a
 * failure on the way, to its removal. It costs five requests when all goes well:
 *
 *     create -> upload and attach, side by side -> start -> ... -> remove
 *
 * One with a workspace costs more (handover.h). With `container_id`, visit.c stands in for launch.c. */
#pragma once

#include "runtime/docker/attach.h"
#include "runtime/docker/docker.h"

enum phase {
    PHASE_CREATING, /* and fetching the image */
    PHASE_PREPARING,
    PHASE_STARTING,
    PHASE_RUNNING,
    PHASE_FAILING, /* finding out why */
    PHASE_FAILED,
    PHASE_ABANDONED, /* destroyed while being created or started, which a removal must not overtake */
    PHASE_REMOVING,
};

typedef void container_action(struct docker_container *container);
typedef void container_step(struct docker_container *container, const struct http_response *response);

struct docker_container {
    struct container base;
    struct docker *docker;
    const struct spec *spec;
    char *rule;
    const struct container_events *events;
    void *context;

    enum phase phase;
    char name[24];  /* ours, so that it can be removed even if the answer to its creation is lost */
    bool may_exist; /* on a visit, this and `name` are about the uploaded program */
    bool may_run;   /* its start has been asked for */
    bool has_fetched;
    bool uses_depot;
    bool leaves_work_to_image;
    struct image_wait image;
    struct http_exchange *request;
    container_step *on_response;
    char *helper; /* the name of handover.c's container, while that may exist */

    struct stream *stream;
    struct shortcut *shortcut;
    struct attach_parser parser;
    struct timer *attach_deadline;
    struct buf last_words; /* the start of the guest's standard error */

    /* For a visit */
    bool has_read_only_root;
    bool is_held; /* what the guest says goes to `held`, so that it gets no call yet */
    struct buf held;
    container_action *after_tidying;

    struct error failure;
    struct engine_check check;
    struct deferred report; /* `failed` or `destroyed` */
    struct docker_container *prev, *next;
};

void container_launch(struct docker_container *container);

void container_choose_name(struct docker_container *container, const char *prefix);

/* Opens the attach, and calls container_start_if_prepared() once the engine has accepted it. On a visit it
 * starts the exec at `exec_path`, which is otherwise NULL. */
void container_attach(struct docker_container *container, const char *exec_path);
void container_start_if_prepared(struct docker_container *container);

/* The guest has been launched. */
void container_run(struct docker_container *container);

/* Sends the container's one request. `on_response` is not called if the container is destroyed or the engine
 * is lost first. */
void container_ask(struct docker_container *container, struct http_request request,
                   container_step *on_response);

/* Kinds of container_ask(). `into` names this container or its helper. */
void container_post(struct docker_container *container, const char *path, struct slice json,
                    container_step *on_response);
void container_upload(struct docker_container *container, const char *into, const char *directory,
                      const struct buf *archive, container_step *on_response);
void container_upload_guest(struct docker_container *container, const char *into, enum upload_kind kind,
                            container_step *on_response);

void container_fail(struct docker_container *container, const struct error *err);

/* Most failures look the same when the engine is stopping, so this pings it before laying any blame. */
void container_fail_unless_outage(struct docker_container *container, const struct error *err);

/* Fails a container whose attach has closed, with what can be learnt of the reason. */
void container_explain_exit(struct docker_container *container);
