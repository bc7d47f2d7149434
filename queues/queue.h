/* The worker's side of a queue. Dispatch does not know which kind it has.
 *
 * A delivery is the queue's hold on one request. It lasts from `taken` until `released`, which comes
 * exactly once: after settle() has stored the reply, after hand_back(), or unasked, when the hold was
 * lost to another worker. In between, the queue keeps the hold alive and rides out its broker's faults.
 *
 * No event is called from inside an operation. Any event may call operations. */
#pragma once

#include "base/buf.h"
#include "config/config.h"
#include "net/net.h"

struct queue;

/* What a queue has yet to tell of a delivery. See news.h. */
enum news_stage {
    NEWS_NONE,
    NEWS_PUBLISHED, /* which is no event */
    NEWS_BEGUN,
    NEWS_OVER,
};

/* The slices last until `released` returns. */
struct delivery {
    struct queue *queue;
    struct slice envelope;    /* empty if the message has none */
    struct slice job_id;      /* as given beside the envelope, or empty */
    struct slice reply_to;    /* likewise */
    struct slice position;    /* the broker's name for the message: the job id of last resort */
    int64_t enqueued_wall_us; /* no earlier than the request was sent; 0 if unknown */
    unsigned attempts;        /* runs begun before this delivery */
    bool redelivered;         /* someone has held it before */

    /* The taker's to set. */
    void *owner;
    bool streams;   /* the caller asked for events */
    bool unhurried; /* the next operation may wait a few milliseconds, to share a trip to the broker */

    /* For news.c alone to set. */
    enum news_stage news;
    struct delivery *news_prev, *news_next;
};

enum message_kind {
    MESSAGE_PENDING, /* a ToolResult which says that the final one is to come */
    MESSAGE_EVENT,   /* a piece of live output */
};

/* What a job says before its reply. Borrowed for the call that takes it. */
struct message {
    enum message_kind kind;
    struct slice job_id;
    struct slice destination; /* empty for the queue's `replies` */
    struct slice body;
    bool repeated; /* as for a reply, until the job ends; only for MESSAGE_PENDING */
};

/* Appends the envelope of a request that carries on from `result`. It may be asked again, with a result that
 * has been cut to fit the broker, and must call no operation. */
typedef void follow_up_writer(struct delivery *delivery, struct slice result, struct buf *envelope);

/* Borrowed for the call that takes it. */
struct reply {
    struct slice job_id;
    struct slice destination; /* empty for the queue's `replies` */
    struct slice result;
    bool is_output; /* its `result` is a program's output, which may be cut to fit the broker */
    bool dead;      /* also put a copy of the request in `dead` */
    bool repeated;  /* store it a few more times, for a caller who starts to listen late */

    /* These are only for a queue that has add(). */
    bool silent;                 /* the caller gets nothing: `result` is at most for the dead letter */
    follow_up_writer *follow_up; /* if set, that request is stored too, under the same job id */
};

/* A request on its way into a queue. Embed it in its owner. */
struct addition {
    /* Comes exactly once, before `closed`, but may be long in coming while the broker is away. After an
     * error, the request may still have been stored. */
    void (*done)(struct addition *addition, const struct error *err);

    struct addition *prev, *next; /* the queue's */
};

/* How much more a queue may take. Each `taken` uses up one call and its bytes, and 0 pauses. */
struct allowance {
    size_t calls;
    size_t bytes;
    bool open;              /* false while the worker cannot run anything, however much room it has */
    bool shuns_handed_back; /* leave what was handed back to other workers */
};

struct queue_events {
    /* The queue has reached its broker for the first time, and is set up there. */
    void (*ready)(void *context);

    /* Waiting cannot help, as with a wrong password at start-up. The owner should close the queue. */
    void (*failed)(void *context, const struct error *err);

    void (*taken)(void *context, struct delivery *delivery);

    /* The broker has recorded the attempt given to begin(), and the hold is still ours. */
    void (*begun)(void *context, struct delivery *delivery);

    void (*released)(void *context, struct delivery *delivery);
    void (*closed)(void *context);
};

struct queue_ops {
    /* Replaces the allowance. A read that is already under way may bring more than a later, smaller one. */
    void (*allow)(struct queue *queue, struct allowance allowance);

    /* Records that run number `attempt` starts, so that it counts even if this worker dies. Merely
     * holding a request counts for nothing. If it is `awaited`, `begun` follows, unless the delivery ends
     * first. */
    void (*begin)(struct delivery *delivery, unsigned attempt, bool awaited);

    /* Stores the reply, and only with that acknowledges the request. */
    void (*settle)(struct delivery *delivery, const struct reply *reply);

    /* Lets any worker have the request at once, with `attempts` runs on its record. `job_id` lasts until
     * `released`. */
    void (*hand_back)(struct delivery *delivery, struct slice job_id, unsigned attempts);

    /* Stops taking, finishes storing what was settled or handed back, and calls `closed`, after which the
     * queue is gone. If the broker does not answer within a few seconds, what is left is released as it is:
     * its lease runs out. Every delivery must have been settled or handed back. */
    void (*close)(struct queue *queue);

    /* Stores a message for a job that has not been settled or handed back. Messages keep their order, share
     * trips to the broker, and are stored before the job's reply. */
    void (*publish)(struct delivery *delivery, const struct message *message);

    /* The bytes of a job's messages that are still in this process. NULL if the queue keeps none. */
    size_t (*backlog)(const struct delivery *delivery);

    /* Stores a new request, whose reply goes to `replies`. Copies the slices. NULL if there is no broker, so
     * that a request does not outlive the worker. */
    void (*add)(struct queue *queue, struct addition *addition, struct slice job_id, struct slice envelope);
};

/* What a queue on a broker last learnt. It asks every second or two, apart from the calls. */
struct queue_health {
    bool is_connected;
    int64_t backlog;      /* requests that no worker holds; negative while unknown */
    int64_t dead_letters; /* likewise */
    bool is_partial;      /* `backlog` is this worker's share, and not the same for the whole pool */
};

#define QUEUE_HEALTH_UNKNOWN ((struct queue_health){.backlog = -1, .dead_letters = -1})

struct queue {
    const struct queue_ops *ops;
    const char *name;
    const struct queue_config *config; /* NULL if it has no broker */
    const char *replies; /* what a `reply_to` must begin with; NULL if there is only one way back */
    int64_t weight;
    bool shares;                /* other workers can have a job that this one hands back */
    bool repeats;               /* it honours `repeated` */
    struct queue_health health; /* only for a queue that has add() */

    /* Set by the owner before the loop next turns. */
    const struct queue_events *events;
    void *context;
};

/* Starts to connect. `config` and `worker`, this worker's name, must outlive the queue. */
struct queue *queue_open(struct net *net, const struct queue_config *config, const char *worker,
                         struct error *err);
