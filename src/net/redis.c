#include "net/redis.h"

#include "net/redis_sentinel.h"

enum {
    WATCH_INTERVAL_MS = 250,
    RECOVERY_MS = 1000,
    FIRST_BACKOFF_MS = 20,
    SLOWEST_BYTES_PER_MS = 256, /* a large command earns Redis the time to receive it at this rate */
    SCRIPT_HASH_SIZE = 40,
};

enum state {
    STATE_WAITING,  /* for the next attempt */
    STATE_LOCATING, /* waiting for a sentinel to name the master */
    STATE_GREETING,
    STATE_UP,
    STATE_CLOSED, /* from inside a callback; freed when that returns */
};

struct awaited {
    redis_callback *done;
    void *context;
    uint64_t offset; /* `written_bytes` when the command began */
};

struct redis {
    struct net *net;
    struct redis_options options;
    const struct redis_events *events;
    void *context;

    enum state state;
    struct sentinel *sentinel; /* NULL if the address has none */
    struct stream *stream;
    redisReader *reader;
    struct buf awaited;       /* a struct awaited for each unanswered command, oldest first */
    struct buf script_hashes; /* SCRIPT_HASH_SIZE bytes for each script loaded */
    bool in_callback;

    /* The watchdog counts its own ticks and not the clock, so a pause of this process is not Redis's fault.
     */
    struct timer *watchdog;
    uint64_t silent_ms;
    uint64_t up_ms;
    uint64_t written_bytes;

    struct timer *retry;
    uint64_t backoff_ms; /* 0 unless troubled */
    struct deferred report_down;
    struct error cause;
    bool refused;
};

static void add_header(struct buf *out, char type, size_t number)
{
    buf_append_byte(out, type);
    buf_append_number(out, (int64_t)number);
    buf_append(out, SLICE("\r\n"));
}

void redis_add(struct redis *redis, struct slice argument)
{
    struct buf *out = stream_output(redis->stream);

    add_header(out, '$', argument.size);
    buf_reserve(out, argument.size + 2);
    buf_append(out, argument);
    buf_append(out, SLICE("\r\n"));
    redis->written_bytes += argument.size;
}

void redis_add_text(struct redis *redis, const char *argument)
{
    redis_add(redis, slice_of(argument));
}

void redis_add_number(struct redis *redis, int64_t argument)
{
    struct buf *out = stream_output(redis->stream);
    size_t length = argument < 0 ? 2 : 1;

    for (int64_t rest = argument / 10; rest != 0; rest /= 10)
        length++;
    add_header(out, '$', length);
    buf_append_number(out, argument);
    buf_append(out, SLICE("\r\n"));
}

void redis_command(struct redis *redis, const char *name, size_t count, redis_callback *done, void *context)
{
    struct awaited awaited = {done, context, redis->written_bytes};

    buf_append(&redis->awaited, (struct slice){(const char *)&awaited, sizeof(awaited)});
    add_header(stream_output(redis->stream), '*', 1 + count);
    redis_add_text(redis, name);
}

void redis_eval(struct redis *redis, size_t script, size_t key_count, size_t count, redis_callback *done,
                void *context)
{
    redis_command(redis, "EVALSHA", 2 + count, done, context);
    redis_add(redis, (struct slice){redis->script_hashes.data + script * SCRIPT_HASH_SIZE, SCRIPT_HASH_SIZE});
    redis_add_number(redis, (int64_t)key_count);
}

static void disconnect(struct redis *redis)
{
    stream_close(redis->stream);
    redis->stream = NULL;
    if (redis->reader)
        redisReaderFree(redis->reader);
    redis->reader = NULL;
    buf_free(&redis->awaited);
    buf_free(&redis->script_hashes);
    timer_stop(redis->watchdog);
}

void redis_drop(struct redis *redis, const struct error *err)
{
    if (!redis->stream && redis->state != STATE_LOCATING)
        return;
    if (redis->sentinel && redis->state == STATE_GREETING)
        sentinel_distrust(redis->sentinel);
    redis->cause = *err;
    redis->refused = redis->in_callback;
    redis->state = STATE_WAITING;
    disconnect(redis);
    redis->backoff_ms = MIN(MAX(2 * redis->backoff_ms, FIRST_BACKOFF_MS), redis->options.longest_backoff_ms);
    loop_defer(net_loop(redis->net), &redis->report_down);
}

static void report_down(void *context)
{
    struct redis *redis = context;
    struct error cause = redis->cause;

    timer_start(redis->retry, redis->backoff_ms);
    redis->events->down(redis->context, &cause);
}

/* Returns whether the greeting goes on. */
static bool accept_step(struct redis *redis, const redisReply *reply, const char *failure)
{
    struct error err;

    if (redis_check(reply, &err))
        return true;
    if (slice_starts_with(redis_text(reply), SLICE("NOAUTH")))
        error_set(&err, ERROR_SYSTEM, "Redis wants a password: give it in the URL, %s",
                  redis->options.address->is_sentinel ? "as `sentinel_password`" : "after `user:` or `:`");
    else if (err.kind != ERROR_UNAVAILABLE)
        error_wrap(&err, "%s", failure);
    redis_drop(redis, &err);
    return false;
}

static void on_auth(void *context, redisReply *reply)
{
    accept_step(context, reply, "cannot log in; check the user and password in the URL");
}

static void on_select(void *context, redisReply *reply)
{
    accept_step(context, reply, "cannot select the database in the URL");
}

static bool check_server(const struct redis_address *address, const redisReply *hello, struct error *err)
{
    struct slice mode = redis_field(hello, SLICE("mode"));
    struct slice version = redis_field(hello, SLICE("version"));

    if (slice_equal(mode, SLICE("cluster")))
        return error_set(err, ERROR_SYSTEM, "Redis Cluster is not supported: use a standalone Redis");
    if (slice_equal(mode, SLICE("sentinel")) != address->is_sentinel)
        return error_set(err, ERROR_SYSTEM, "this is %s",
                         address->is_sentinel ? "not a sentinel: name the sentinels' ports, or use redis://"
                                              : "a sentinel: use redis+sentinel://HOST:PORT/MASTER_NAME");
    if (address->sentinels && slice_equal(redis_field(hello, SLICE("role")), SLICE("replica")))
        return error_set(err, ERROR_UNAVAILABLE, "the server that a sentinel calls the master is a replica");
    if (strverscmp(version.data, "6.2") < 0)
        return error_set(err, ERROR_SYSTEM, "Redis 6.2 or later is needed, and this is version \"%.*s\"",
                         SLICE_BRIEF(version));
    return true;
}

static void on_hello(void *context, redisReply *reply)
{
    struct redis *redis = context;
    struct error err;

    if (accept_step(redis, reply, "Redis 6.2 or later is needed") &&
        !check_server(redis->options.address, reply, &err))
        redis_drop(redis, &err);
}

static void on_script_loaded(void *context, redisReply *reply)
{
    struct redis *redis = context;
    struct error err;

    if (!accept_step(redis, reply, "cannot load a Lua script"))
        return;
    if (redis_text(reply).size == SCRIPT_HASH_SIZE) {
        buf_append(&redis->script_hashes, redis_text(reply));
        return;
    }
    error_set(&err, ERROR_SYSTEM, "the server did not answer SCRIPT LOAD with a hash");
    redis_drop(redis, &err);
}

static void greet(struct redis *redis)
{
    const struct redis_address *address = redis->options.address;

    if (address->username || address->password) {
        redis_command(redis, "AUTH", 2, on_auth, redis);
        redis_add_text(redis, address->username ? address->username : "default");
        redis_add_text(redis, address->password);
    }
    redis_command(redis, "HELLO", 1, on_hello, redis);
    redis_add_number(redis, 2);
    if (address->database != 0) {
        redis_command(redis, "SELECT", 1, on_select, redis);
        redis_add_number(redis, address->database);
    }
    for (size_t i = 0; i < redis->options.script_count; i++) {
        redis_command(redis, "SCRIPT", 2, on_script_loaded, redis);
        redis_add_text(redis, "LOAD");
        redis_add_text(redis, redis->options.scripts[i]);
    }
}

static struct awaited oldest_awaited(const struct redis *redis)
{
    struct awaited awaited;

    memcpy(&awaited, redis->awaited.data, sizeof(awaited));
    return awaited;
}

static void deliver(struct redis *redis, redisReply *reply)
{
    struct awaited awaited = oldest_awaited(redis);

    buf_consume(&redis->awaited, sizeof(awaited));
    if (awaited.done)
        awaited.done(awaited.context, reply);
    if (redis->state == STATE_GREETING && redis->awaited.size == 0) {
        redis->state = STATE_UP;
        redis->events->up(redis->context);
    }
}

/* Fails if the bytes are not replies to our commands. */
static bool deliver_all(struct redis *redis, struct slice bytes)
{
    if (redisReaderFeed(redis->reader, bytes.data, bytes.size) != REDIS_OK)
        return false;
    while (redis->stream && redis->awaited.size > 0) {
        void *reply = NULL;

        if (redisReaderGetReply(redis->reader, &reply) != REDIS_OK)
            return false;
        if (!reply)
            return true;
        deliver(redis, reply);
        freeReplyObject(reply);
    }
    return !redis->stream || redis->reader->pos == redis->reader->len;
}

static void on_data(void *context, struct slice bytes)
{
    struct redis *redis = context;
    struct error err;

    redis->silent_ms = 0;
    redis->in_callback = true;
    if (!deliver_all(redis, bytes)) {
        error_set(&err, ERROR_SYSTEM, "the server does not speak Redis's protocol: check the URL");
        redis_drop(redis, &err);
    }
    redis->in_callback = false;
    if (redis->state == STATE_CLOSED)
        free(redis);
}

static void on_failed(void *context, const struct error *err)
{
    redis_drop(context, err);
}

static bool is_overdue(const struct redis *redis)
{
    if (redis->awaited.size == 0)
        return false;

    uint64_t sending_ms = (redis->written_bytes - oldest_awaited(redis).offset) / SLOWEST_BYTES_PER_MS;

    return redis->silent_ms > redis->options.patience_ms + sending_ms;
}

static void watch(void *context)
{
    struct redis *redis = context;
    struct error err;

    redis->silent_ms = redis->awaited.size > 0 ? redis->silent_ms + WATCH_INTERVAL_MS : 0;
    if (is_overdue(redis)) {
        error_set(&err, ERROR_UNAVAILABLE, "no answer for %.1f s", (double)redis->silent_ms / 1000);
        redis_drop(redis, &err);
        return;
    }
    if (redis->state == STATE_UP)
        redis->up_ms += WATCH_INTERVAL_MS;
    if (redis_is_troubled(redis) && redis->up_ms >= RECOVERY_MS && redis->silent_ms <= WATCH_INTERVAL_MS) {
        redis->backoff_ms = 0;
        redis->events->recovered(redis->context);
    }
}

static void connect_to(struct redis *redis, const struct endpoint *endpoint)
{
    static const struct stream_events events = {.data = on_data, .failed = on_failed};

    redis->reader = redisReaderCreate();
    if (!redis->reader)
        abort(); /* out of memory, as in mem_alloc() */
    redis->state = STATE_GREETING;
    redis->silent_ms = redis->up_ms = 0;
    redis->stream = stream_open(redis->net, endpoint, &events, redis);
    timer_repeat(redis->watchdog, WATCH_INTERVAL_MS);
    greet(redis);
}

static void on_master(void *context, const struct endpoint *endpoint, bool has_moved)
{
    struct redis *redis = context;
    struct error err;

    if (redis->state == STATE_LOCATING) {
        connect_to(redis, endpoint);
    } else if (has_moved) {
        error_set(&err, ERROR_UNAVAILABLE, "the master is now on %s port %d", endpoint->host, endpoint->port);
        redis_drop(redis, &err);
    }
}

/* A connection that works does not need the sentinels. */
static void on_no_master(void *context, const struct error *err)
{
    struct redis *redis = context;

    if (redis->state == STATE_LOCATING)
        redis_drop(redis, err);
}

static void connect_now(void *context)
{
    struct redis *redis = context;

    if (redis->sentinel)
        redis->state = STATE_LOCATING;
    else
        connect_to(redis, &redis->options.address->endpoint);
}

struct redis *redis_open(struct net *net, const struct redis_options *options,
                         const struct redis_events *events, void *context)
{
    static const struct sentinel_events sentinel_events = {.master = on_master, .failed = on_no_master};
    struct redis *redis = mem_alloc(sizeof(*redis));

    redis->net = net;
    redis->options = *options;
    redis->events = events;
    redis->context = context;
    redis->watchdog = timer_new(net_loop(net), watch, redis);
    redis->retry = timer_new(net_loop(net), connect_now, redis);
    redis->report_down = (struct deferred){.run = report_down, .context = redis};
    if (options->address->sentinels)
        redis->sentinel = sentinel_open(net, options->address, &sentinel_events, redis);
    connect_now(redis);
    return redis;
}

void redis_close(struct redis *redis)
{
    if (!redis)
        return;
    disconnect(redis);
    sentinel_close(redis->sentinel);
    loop_cancel(net_loop(redis->net), &redis->report_down);
    timer_free(redis->watchdog);
    timer_free(redis->retry);
    redis->state = STATE_CLOSED;
    if (!redis->in_callback)
        free(redis);
}

bool redis_is_up(const struct redis *redis)
{
    return redis->state == STATE_UP;
}

bool redis_has_refused(const struct redis *redis)
{
    return redis->refused;
}

bool redis_is_troubled(const struct redis *redis)
{
    return redis->backoff_ms > 0;
}
