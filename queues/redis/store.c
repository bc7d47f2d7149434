/* The store in a Redis. One connection carries requests and this worker's sign of life, and two follow
 * its inbox and the broadcasts. docs/redis.md lists the keys. */
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "queues/redis/follower.h"
#include "queues/redis/scripts.h"
#include "queues/store_request.h"

#include <utlist.h>

enum {
    PATIENCE_MS = 5000,
    LONGEST_BACKOFF_MS = 500,
    GIVE_UP_SECONDS = 30,
    CLOSE_PATIENCE_MS = 2000,
    BEATS_PER_LIFE = 5,
    BROADCAST_TTL_MS = 7 * 24 * 3600 * 1000,
    BOARD_TTL_MS = 60 * 1000, /* longer than any worker's `life_seconds` */
    INBOX_TTL_MS = 2 * GIVE_UP_SECONDS * 1000,

    /* After an outage every worker looks dead, and every key may be gone, until the others are back too. */
    SETTLE_MS = 4 * LONGEST_BACKOFF_MS,
};

struct redis_store {
    struct store store;
    const struct store_config *config;
    char *address; /* NULL for a command */
    char *inbox_name;
    char *broadcasts_name;
    struct redis *writer;
    struct follower inbox;
    struct follower broadcasts;

    struct store_request *unsent;
    struct store_request *sent;
    int64_t last_number;

    struct timer *heartbeat;
    struct timer *settling;
    struct timer *close_deadline; /* set while closing */
    struct error cause;           /* of the last outage */
    bool has_joined;
    bool was_away;
    bool has_warned;
    bool has_warned_of_post;
    bool has_left;
};

static void add_key(const struct redis_store *self, const char *kind, struct slice name)
{
    AUTO_BUF struct buf key = {0};

    buf_append_text(&key, self->config->prefix);
    buf_append_text(&key, kind);
    buf_append(&key, name);
    redis_add(self->writer, buf_slice(&key));
}

static redis_callback on_answer;

static void transmit_swap(struct redis_store *self, const struct store_request *request)
{
    struct redis *writer = self->writer;

    redis_eval(writer, STORE_SCRIPT_SWAP, 1, 5, on_answer, self);
    add_key(self, "", request->swap.key);
    redis_add(writer, request->swap.expected);
    redis_add(writer, request->swap.replacement);
    redis_add_number(writer, request->swap.ttl_ms);
    redis_add_number(writer, request->swap.or_absent);
}

static void transmit_message(struct redis_store *self, const struct store_request *request)
{
    struct redis *writer = self->writer;

    redis_eval(writer, STORE_SCRIPT_SEND, 3, 9, on_answer, self);
    add_key(self, STORE_WORKER_KEY, request->address);
    add_key(self, "inbox:", request->address);
    add_key(self, "sent:", slice_of(self->address));
    redis_add_number(writer, request->number);
    redis_add_number(writer, INBOX_TTL_MS);
    redis_add_text(writer, self->address);
    redis_add(writer, request->message.topic);
    redis_add(writer, request->message.head);
    redis_add(writer, request->message.body);
}

static void transmit_broadcast(struct redis_store *self, const struct store_request *request)
{
    struct redis *writer = self->writer;

    redis_command(writer, "XADD", 9, on_answer, self);
    redis_add_text(writer, self->broadcasts_name);
    redis_add_text(writer, "MAXLEN");
    redis_add_text(writer, "~");
    redis_add_number(writer, STORE_BROADCASTS_KEPT);
    redis_add_text(writer, "*");
    redis_add_text(writer, "topic");
    redis_add(writer, request->message.topic);
    redis_add_text(writer, "body");
    redis_add(writer, request->message.body);
    redis_command(writer, "PEXPIRE", 2, NULL, NULL);
    redis_add_text(writer, self->broadcasts_name);
    redis_add_number(writer, BROADCAST_TTL_MS);
}

static void transmit_read_posts(struct redis_store *self, UNUSED const struct store_request *request)
{
    redis_eval(self->writer, STORE_SCRIPT_POSTS, 1, 2, on_answer, self);
    add_key(self, "status", SLICE(""));
    redis_add_number(self->writer, STORE_POSTS_READ);
}

static void transmit(struct redis_store *self, struct store_request *request)
{
    static typeof(transmit_swap) *const transmitters[] = {
        [STORE_SWAP] = transmit_swap,
        [STORE_SEND] = transmit_message,
        [STORE_BROADCAST] = transmit_broadcast,
        [STORE_READ_POSTS] = transmit_read_posts,
    };

    DL_APPEND(self->sent, request);
    transmitters[request->verb](self, request);
}

/* A refusal does not cost the connection, unless a new one is what it takes to load the scripts again. */
static void on_posted(void *context, redisReply *reply)
{
    struct redis_store *self = context;
    struct error err;

    if (redis_check(reply, &err))
        return;
    if (strstr(err.message, "NOSCRIPT"))
        redis_drop(self->writer, &err);
    if (err.kind == ERROR_UNAVAILABLE || self->has_warned_of_post)
        return;
    self->has_warned_of_post = true;
    log_warning("`toolq status` will not show this worker: %s", err.message);
}

static void post(struct store *store, struct slice line)
{
    struct redis_store *self = CONTAINER_OF(store, struct redis_store, store);

    if (!redis_is_up(self->writer) || self->has_left)
        return;
    redis_eval(self->writer, STORE_SCRIPT_POST, 2, 5, on_posted, self);
    add_key(self, "status", SLICE(""));
    add_key(self, "status:", slice_of(self->address));
    redis_add(self->writer, line);
    redis_add_number(self->writer, (int64_t)(self->config->life_seconds * 1000));
    redis_add_number(self->writer, BOARD_TTL_MS);
}

static void on_left(void *context, UNUSED redisReply *reply)
{
    timer_start(((struct redis_store *)context)->close_deadline, 0);
}

static void leave(struct redis_store *self)
{
    post(&self->store, SLICE(""));
    self->has_left = true;
    redis_command(self->writer, "DEL", 3, on_left, self);
    add_key(self, STORE_WORKER_KEY, slice_of(self->address));
    add_key(self, "inbox:", slice_of(self->address));
    add_key(self, "sent:", slice_of(self->address));
}

static void flush(void *context)
{
    struct redis_store *self = context;

    if (!redis_is_up(self->writer) || timer_is_set(self->settling))
        return;
    while (self->unsent) {
        struct store_request *request = self->unsent;

        DL_DELETE(self->unsent, request);
        transmit(self, request);
    }
    if (timer_is_set(self->close_deadline) && !self->has_left && self->address)
        leave(self);
}

static void submit(struct store *store, struct store_request *request)
{
    struct redis_store *self = CONTAINER_OF(store, struct redis_store, store);

    request->number = ++self->last_number;
    request->submitted_at_us = clock_now_us();
    if (request->verb == STORE_SWAP && request->swap.restores && redis_is_up(self->writer)) {
        transmit(self, request);
        return;
    }
    DL_APPEND(self->unsent, request);
    flush(self);
}

static void fail(const struct redis_store *self, struct store_request *request, struct error err)
{
    error_wrap(&err, "the store, %s", self->config->name);
    store_request_end(request, SLICE(""), &err);
}

static void on_answer(void *context, redisReply *reply)
{
    struct redis_store *self = context;
    struct store_request *request = self->sent;
    struct error err;
    bool ok = redis_check(reply, &err);

    if (!ok && err.kind == ERROR_UNAVAILABLE) {
        redis_drop(self->writer, &err);
        return;
    }
    DL_DELETE(self->sent, request);
    if (ok)
        store_request_end(request, redis_text(reply), NULL);
    else
        fail(self, request, err);
}

static void give_up_before(struct redis_store *self, int64_t submitted_at_us)
{
    while (self->unsent && self->unsent->submitted_at_us < submitted_at_us) {
        struct store_request *request = self->unsent;

        DL_DELETE(self->unsent, request);
        fail(self, request, self->cause);
    }
}

static void warn_once(struct redis_store *self, const struct error *err)
{
    if (self->has_warned || err->kind == ERROR_UNAVAILABLE)
        return;
    self->has_warned = true;
    log_warning("the store, %s, cannot be used: %s; sessions, cancels, idempotency keys and `toolq status` "
                "need it, so "
                "let its user have the keys `%s*`, or set `store_prefix` or `store_url`",
                self->config->name, err->message, self->config->prefix);
}

static void on_beat(void *context, redisReply *earlier)
{
    struct redis_store *self = context;
    struct error err;

    self->store.is_connected = redis_check(earlier, &err);
    if (!self->store.is_connected) {
        warn_once(self, &err);
        return;
    }

    bool rejoined = self->has_joined && (self->was_away || redis_text(earlier).size == 0);

    self->has_joined = true;
    self->was_away = false;
    if (rejoined && !timer_is_set(self->close_deadline))
        self->store.events->rejoined(self->store.context);
}

static void beat(void *context)
{
    struct redis_store *self = context;

    give_up_before(self, clock_now_us() - GIVE_UP_SECONDS * US_PER_SECOND);
    if (!redis_is_up(self->writer) || self->has_left || !self->address)
        return;
    redis_command(self->writer, "SET", 5, on_beat, self);
    add_key(self, STORE_WORKER_KEY, slice_of(self->address));
    redis_add_text(self->writer, "{}");
    redis_add_text(self->writer, "PX");
    redis_add_number(self->writer, (int64_t)(self->config->life_seconds * 1000));
    redis_add_text(self->writer, "GET");
}

static void on_writer_up(void *context)
{
    struct redis_store *self = context;

    if (self->was_away)
        timer_start(self->settling, SETTLE_MS);
    beat(self);
    flush(self);
}

static void on_writer_down(void *context, const struct error *cause)
{
    struct redis_store *self = context;

    DL_CONCAT(self->sent, self->unsent);
    self->unsent = self->sent;
    self->sent = NULL;
    self->cause = *cause;
    self->was_away = true;
    self->store.is_connected = false;
    warn_once(self, cause);
    if (!self->address)
        give_up_before(self, INT64_MAX);
    if (timer_is_set(self->close_deadline))
        timer_start(self->close_deadline, 0);
}

static struct store_message message_in(const struct follower *follower, const redisReply *fields)
{
    return (struct store_message){
        .from = redis_field(fields, SLICE("from")),
        .sent_wall_us = entry_id_wall_us(follower->last_read),
        .topic = redis_field(fields, SLICE("topic")),
        .head = redis_field(fields, SLICE("head")),
        .body = redis_field(fields, SLICE("body")),
    };
}

static void on_message(struct follower *inbox, const redisReply *fields)
{
    struct store *store = &CONTAINER_OF(inbox, struct redis_store, inbox)->store;
    struct store_message message = message_in(inbox, fields);

    store->events->message(store->context, &message);
}

static void on_broadcast(struct follower *broadcasts, const redisReply *fields)
{
    struct store *store = &CONTAINER_OF(broadcasts, struct redis_store, broadcasts)->store;
    struct store_message message = message_in(broadcasts, fields);

    message.is_old = !broadcasts->is_at_end;
    store->events->broadcast(store->context, &message);
}

static void end_catching_up(struct follower *broadcasts)
{
    struct store *store = &CONTAINER_OF(broadcasts, struct redis_store, broadcasts)->store;

    if (!store->is_catching_up)
        return;
    store->is_catching_up = false;
    store->events->caught_up(store->context);
}

static void on_follower_up(void *context)
{
    follower_resume(context);
}

static void on_inbox_down(void *context, const struct error *cause)
{
    warn_once(CONTAINER_OF(context, struct redis_store, inbox), cause);
}

static void on_broadcasts_down(void *context, const struct error *cause)
{
    struct follower *broadcasts = context;
    struct redis_store *self = CONTAINER_OF(broadcasts, struct redis_store, broadcasts);

    /* A store that nobody asked for is no reason to stop: a queue's user may be confined to its streams. */
    if (self->store.is_catching_up && cause->kind != ERROR_UNAVAILABLE && store_config_is_own(self->config)) {
        self->store.refusal = *cause;
        error_wrap(&self->store.refusal, "the store, %s", self->config->name);
    } else {
        warn_once(self, cause);
    }
    broadcasts->is_at_end = false;
    end_catching_up(broadcasts);
}

static void on_recovered(UNUSED void *context)
{
}

static void destroy(void *context)
{
    struct redis_store *self = context;
    struct store store = self->store;

    redis_drop(self->writer, &self->cause);
    DL_CONCAT(self->unsent, self->sent);
    give_up_before(self, INT64_MAX);
    redis_close(self->writer);
    timer_free(self->heartbeat);
    timer_free(self->settling);
    timer_free(self->close_deadline);
    free(self->inbox_name);
    free(self->broadcasts_name);
    free(self->address);
    free(self);
    store.events->closed(store.context);
}

static void close_store(struct store *store)
{
    struct redis_store *self = CONTAINER_OF(store, struct redis_store, store);

    redis_close(self->inbox.redis);
    redis_close(self->broadcasts.redis);
    self->inbox.redis = self->broadcasts.redis = NULL;
    timer_stop(self->settling);
    timer_start(self->close_deadline, redis_is_up(self->writer) && self->address ? CLOSE_PATIENCE_MS : 0);
    flush(self);
}

static void join_pool(struct redis_store *self, struct net *net, const struct redis_options *options,
                      const char *worker)
{
    static const struct redis_events inbox_events = {on_follower_up, on_inbox_down, on_recovered};
    static const struct redis_events broadcast_events = {on_follower_up, on_broadcasts_down, on_recovered};

    self->store.address = self->address = random_name(worker, '-');
    self->store.is_catching_up = true;
    self->inbox_name = mem_format("%sinbox:%s", self->config->prefix, self->address);
    self->inbox = (struct follower){.stream = self->inbox_name, .entry = on_message};
    self->inbox.redis = redis_open(net, options, &inbox_events, &self->inbox);
    self->broadcasts = (struct follower){
        .stream = self->broadcasts_name, .entry = on_broadcast, .reached_end = end_catching_up};
    self->broadcasts.redis = redis_open(net, options, &broadcast_events, &self->broadcasts);
}

struct store *redis_store_open(struct net *net, const struct store_config *config, const char *worker)
{
    static const struct store_ops ops = {submit, close_store, post};
    static const struct redis_events writer_events = {on_writer_up, on_writer_down, on_recovered};
    struct redis_options options = {
        .address = config->redis,
        .patience_ms = PATIENCE_MS,
        .longest_backoff_ms = LONGEST_BACKOFF_MS,
    };
    struct redis_store *self = mem_alloc(sizeof(*self));

    self->store = (struct store){.ops = &ops, .is_shared = true};
    self->config = config;
    self->broadcasts_name = mem_format("%sbroadcasts", config->prefix);
    if (worker)
        join_pool(self, net, &options, worker);
    options.scripts = redis_store_scripts;
    options.script_count = STORE_SCRIPT_COUNT;
    self->writer = redis_open(net, &options, &writer_events, self);
    self->heartbeat = timer_new(net_loop(net), beat, self);
    self->settling = timer_new(net_loop(net), flush, self);
    self->close_deadline = timer_new(net_loop(net), destroy, self);
    error_set(&self->cause, ERROR_UNAVAILABLE, "it has not answered");
    timer_repeat(self->heartbeat, (uint64_t)(config->life_seconds * 1000 / BEATS_PER_LIFE));
    return &self->store;
}
