/* Where guests run. A runtime starts a guest, carries bytes to and from it, and destroys it; pools, timeouts
 * and tools are built on that once, for every runtime.
 *
 * No event is called from inside an operation. Any event may call operations. */
#pragma once

#include "config/spec.h"
#include "net/net.h"
#include "wire/frame.h"

#define LABEL_MANAGED "toolq.managed"
#define LABEL_WORKER "toolq.worker"
#define LABEL_RULE "toolq.rule"

struct runtime;

/* One guest and what encloses it. Under `local` that is only a process. */
struct container {
    struct runtime *runtime;
    char id[72]; /* for `metadata.container_id`; set by the time of `started`, and empty under `local` */
};

struct container_events {
    /* The image is there and the guest has been launched. Data may come first. */
    void (*started)(void *context);

    /* What the guest wrote to its standard output; valid during the call. */
    void (*data)(void *context, struct slice bytes);

    /* It could not be started, or the guest is gone. The owner must still call destroy(). The kind is
     * ERROR_UNAVAILABLE if the engine is out of reach, ERROR_IMAGE if the image cannot be had,
     * ERROR_NO_CAPACITY if there is no room for it, ERROR_OOM if it was killed whole for using too much
     * memory, and ERROR_SANDBOX otherwise. */
    void (*failed)(void *context, const struct error *err);

    /* The only event after destroy(). The container is gone, or will be when its engine is back. */
    void (*destroyed)(void *context);

    /* The guest is gone, and `failed` will follow when the cause is known. Only a pod takes that long. */
    void (*stopped)(void *context);
};

struct runtime_ops {
    /* `spec` must outlive the container. `rule` is for its label. */
    struct container *(*start)(struct runtime *runtime, const struct spec *spec, const char *rule,
                               const struct container_events *events, void *context);

    /* Sends to the guest's standard input, in one write for each turn of the loop. Only once the guest has
     * spoken. */
    void (*write)(struct container *container, struct slice bytes);

    /* In any state. Kills whatever runs there. */
    void (*destroy)(struct container *container);

    /* Every container must have been destroyed. */
    void (*close)(struct runtime *runtime);
};

enum runtime_state {
    RUNTIME_CONNECTING, /* the first contact is under way */
    RUNTIME_UP,         /* start() may be called */
    RUNTIME_DOWN,       /* it keeps trying by itself */
};

struct runtime {
    const struct runtime_ops *ops;
    enum runtime_state state;
    struct error outage;  /* why it is down */
    unsigned cores;       /* of the machine that runs the guests; known once it is up */
    unsigned most_starts; /* at once; 0 to go by `cores` */

    /* Set by the owner before the loop next turns, and called when `state` has changed. */
    loop_callback *changed;
    void *context;
};

/* `worker`, this worker's name, must outlive the runtime. `host` is as in struct spec. */
struct runtime *docker_runtime_open(struct net *net, const char *host, const char *worker, struct error *err);
struct runtime *k8s_runtime_open(struct net *net, const struct pod_options *options, const char *worker,
                                 struct error *err);
struct runtime *local_runtime_open(struct loop *loop, struct error *err);

/* The guest's `--slots`. Background processes have their own, on top of those for calls. */
static inline int64_t runtime_guest_slots(const struct spec *spec)
{
    return spec->calls_per_container + (spec->for_session ? FRAME_MAX_PROCESSES : 0);
}
