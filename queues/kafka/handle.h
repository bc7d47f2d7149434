/* A librdkafka producer or consumer, with its events delivered on the loop. */
#pragma once

#include "base/log.h"
#include "base/loop.h"
#include "config/config.h"

#include <librdkafka/rdkafka.h>

struct kafka_setting {
    const char *name;
    const char *value;
};

struct kafka_events {
    /* Anything but an error of the handle as a whole. The event is destroyed afterwards. */
    void (*event)(void *context, rd_kafka_event_t *event);

    /* Waiting cannot help. */
    void (*failed)(void *context, const struct error *err);

    /* After each round of events, and at least ten times a second. May be NULL. */
    loop_callback *polled;
};

struct kafka {
    rd_kafka_t *rk;
    rd_kafka_queue_t *inbox; /* what arrives here becomes events */
    const struct queue_config *config;
    bool was_reached;        /* the owner's to set; until then, a refused login or certificate is a failure */
    const char *vital_topic; /* likewise: the one topic that it reads, if being denied that is a failure */
    struct error outage;     /* the last thing that went wrong with a connection */

    /* handle.c's */
    struct loop *loop;
    const struct kafka_events *events;
    void *context;
    uv_async_t wake;
    struct timer *poll;
    size_t tasks;
    struct log_limit complaints;
    loop_callback *closed;
};

/* `settings` end with an empty one, and give way to the queue's `properties`. With a `group.id` among them,
 * the group's events come too. */
struct kafka *kafka_open(struct loop *loop, rd_kafka_type_t type, const struct queue_config *config,
                         const struct kafka_setting *settings, const struct kafka_events *events,
                         void *context, struct error *err);

/* The bare handle, with those RD_KAFKA_EVENT_* turned on. Destroying it blocks for two seconds at most. */
rd_kafka_t *kafka_make(rd_kafka_type_t type, const struct queue_config *config,
                       const struct kafka_setting *settings, int events, struct error *err);
void kafka_destroy(rd_kafka_t *rk);

/* Whether it is a login or a certificate that failed. */
bool kafka_is_refusal(rd_kafka_resp_err_t code);

/* Has `polled` called when `queue` stops being empty. */
void kafka_watch(struct kafka *kafka, rd_kafka_queue_t *queue);

/* Some of librdkafka's calls only come in a form that blocks. `work` runs on another thread, and should take
 * seconds at most; `done` then runs on the loop, even if the handle is closing. */
void kafka_offload(struct kafka *kafka, loop_callback *work, loop_callback *done, void *argument);

/* Logs a warning, unless there was one lately: a fault can touch thousands of jobs a second. */
void kafka_complain(struct kafka *kafka, const char *format, ...) PRINTF_LIKE(2);

/* The value of a message's last header of that name, or nothing. */
struct slice kafka_header(const rd_kafka_message_t *message, const char *name);

/* Whether a report with no error is the broker's word. librdkafka also takes a message for stored when a
 * later one is, but a partition that is new to the producer accepts any sequence number, so it may well be
 * lost. */
bool kafka_is_stored(const rd_kafka_message_t *report);

bool kafka_is_too_large(rd_kafka_resp_err_t code);

/* Drops what is unsent. No event follows, and `closed` is called once the handle is gone. The owner must have
 * let go of its messages, topics and queues. */
void kafka_close(struct kafka *kafka, loop_callback *closed);
