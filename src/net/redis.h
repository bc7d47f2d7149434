/* A connection to Redis that keeps itself up. It logs in, selects the database, loads its scripts, notices
 * silence, connects again with backoff, and follows a failover. Commands are pipelined, and answered in
 * order.
 *
 * No event or callback is called from inside one of these functions. Each may call any of them. */
#pragma once

#include "net/stream.h"

#include <hiredis/hiredis.h>

/* Where a Redis is, from its URL. */
struct redis_address {
    struct endpoint endpoint;
    char *username; /* NULL for none */
    char *password; /* NULL for none */
    int database;

    /* With sentinels, `endpoint` has no host or port, and those of the master come from them. */
    struct redis_address *sentinels;
    size_t sentinel_count;
    char *master_name;
    bool is_sentinel; /* this is one of them */
};

/* What the pointers refer to must outlive the connection. */
struct redis_options {
    const struct redis_address *address;
    const char *const *scripts; /* Lua; redis_eval() takes an index into this */
    size_t script_count;
    uint64_t patience_ms; /* how long Redis may be silent while it owes a reply */
    uint64_t longest_backoff_ms;
};

struct redis_events {
    /* Commands may be sent, from now until the connection is lost. */
    void (*up)(void *context);

    /* The connection, or an attempt at one, is lost; another attempt will follow. Unanswered commands get no
     * callback, and may or may not have run. The kind is ERROR_UNAVAILABLE if waiting may help. */
    void (*down)(void *context, const struct error *err);

    /* The connection has stayed up for a while since it was last down. */
    void (*recovered)(void *context);
};

/* `reply` may be an error, and is freed afterwards. To keep an element, put NULL in its place. */
typedef void redis_callback(void *context, redisReply *reply);

struct redis;

struct redis *redis_open(struct net *net, const struct redis_options *options,
                         const struct redis_events *events, void *context);

/* No event or callback follows. Accepts NULL. */
void redis_close(struct redis *redis);

bool redis_is_up(const struct redis *redis);

/* True from `down` until `recovered`. */
bool redis_is_troubled(const struct redis *redis);

/* Whether the last connection was given up over something that Redis said, and not lost. */
bool redis_has_refused(const struct redis *redis);

/* Gives up the present connection, as if it had broken: `down` follows, with this error. */
void redis_drop(struct redis *redis, const struct error *err);

/* Each starts a command on a connection that is up. Exactly `count` calls of redis_add*() must follow; for a
 * script, the first `key_count` of them are its keys. `done` may be NULL. */
void redis_command(struct redis *redis, const char *name, size_t count, redis_callback *done, void *context);
void redis_eval(struct redis *redis, size_t script, size_t key_count, size_t count, redis_callback *done,
                void *context);

void redis_add(struct redis *redis, struct slice argument);
void redis_add_text(struct redis *redis, const char *argument);
void redis_add_number(struct redis *redis, int64_t argument);

/* Fails if `reply` is an error: with ERROR_UNAVAILABLE for one that passes, such as LOADING or OOM. */
bool redis_check(const redisReply *reply, struct error *err);

/* These read a reply without trusting its shape: what is missing, NULL included, is empty or 0. */
size_t redis_count(const redisReply *array);
redisReply *redis_at(const redisReply *array, size_t index);
struct slice redis_text(const redisReply *reply);
int64_t redis_number(const redisReply *reply);

/* In an array of names and values, the text of the last value with that name. */
struct slice redis_field(const redisReply *pairs, struct slice name);
