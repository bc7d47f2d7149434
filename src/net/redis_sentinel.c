#include "net/redis_sentinel.h"

enum {
    ASK_INTERVAL_MS = 500,
    PATIENCE_MS = 2000,
};

struct sentinel {
    struct net *net;
    const struct redis_address *address;
    const struct sentinel_events *events;
    void *context;

    size_t current;     /* an index into the address's sentinels */
    struct redis *link; /* to that one; NULL until it is time to try it */
    struct timer *next_question;
    char *master_host; /* the last answer */
    int master_port;

    /* The failures since the last answer or report */
    size_t failures;
    size_t refusals;
    struct error cause;
};

static void move_on(struct sentinel *sentinel, uint64_t delay_ms)
{
    redis_close(sentinel->link);
    sentinel->link = NULL;
    sentinel->current = (sentinel->current + 1) % sentinel->address->sentinel_count;
    timer_start(sentinel->next_question, delay_ms);
}

void sentinel_distrust(struct sentinel *sentinel)
{
    move_on(sentinel, 0);
}

/* Of a round of failures, a refusal is the one worth telling. */
static void on_down(void *context, const struct error *err)
{
    struct sentinel *sentinel = context;
    const struct endpoint *asked = &sentinel->address->sentinels[sentinel->current].endpoint;
    size_t count = sentinel->address->sentinel_count;
    bool is_refusal = err->kind != ERROR_UNAVAILABLE;

    if (is_refusal || sentinel->refusals == 0) {
        sentinel->cause = *err;
        error_wrap(&sentinel->cause, "no sentinel names the master; the one on %s port %d", asked->host,
                   asked->port);
    }
    sentinel->refusals += is_refusal;
    if (++sentinel->failures < count) {
        move_on(sentinel, 0);
        return;
    }
    if (sentinel->refusals < count)
        sentinel->cause.kind = ERROR_UNAVAILABLE;
    sentinel->failures = sentinel->refusals = 0;
    move_on(sentinel, ASK_INTERVAL_MS);
    sentinel->events->failed(sentinel->context, &sentinel->cause);
}

static bool read_answer(const redisReply *reply, struct endpoint *master, struct error *err)
{
    long port = strtol(redis_text(redis_at(reply, 1)).data, NULL, 10);

    if (!redis_check(reply, err))
        return false;
    master->host = redis_text(redis_at(reply, 0)).data;
    master->port = (int)port;
    return (*master->host && port > 0 && port <= UINT16_MAX) ||
           error_set(err, ERROR_SYSTEM, "it watches no master of the name in the URL");
}

static void on_answer(void *context, redisReply *reply)
{
    struct sentinel *sentinel = context;
    struct endpoint master = sentinel->address->endpoint;
    struct error err;

    if (!read_answer(reply, &master, &err)) {
        redis_drop(sentinel->link, &err);
        return;
    }

    bool has_moved = master.port != sentinel->master_port || strcmp(master.host, sentinel->master_host) != 0;

    if (has_moved) {
        free(sentinel->master_host);
        sentinel->master_host = mem_strdup(master.host);
        sentinel->master_port = master.port;
    }
    sentinel->failures = sentinel->refusals = 0;
    timer_start(sentinel->next_question, ASK_INTERVAL_MS);
    sentinel->events->master(sentinel->context, &master, has_moved);
}

static void on_recovered(UNUSED void *context)
{
}

static void ask(void *context)
{
    static const struct redis_events events = {ask, on_down, on_recovered};
    struct sentinel *sentinel = context;
    const struct redis_options options = {
        .address = &sentinel->address->sentinels[sentinel->current],
        .patience_ms = PATIENCE_MS,
        .longest_backoff_ms = ASK_INTERVAL_MS,
    };

    if (!sentinel->link) {
        sentinel->link = redis_open(sentinel->net, &options, &events, sentinel);
    } else if (redis_is_up(sentinel->link)) {
        redis_command(sentinel->link, "SENTINEL", 2, on_answer, sentinel);
        redis_add_text(sentinel->link, "GET-MASTER-ADDR-BY-NAME");
        redis_add_text(sentinel->link, sentinel->address->master_name);
    }
}

struct sentinel *sentinel_open(struct net *net, const struct redis_address *address,
                               const struct sentinel_events *events, void *context)
{
    struct sentinel *sentinel = mem_alloc(sizeof(*sentinel));

    *sentinel = (struct sentinel){.net = net, .address = address, .events = events, .context = context};
    sentinel->next_question = timer_new(net_loop(net), ask, sentinel);
    ask(sentinel);
    return sentinel;
}

void sentinel_close(struct sentinel *sentinel)
{
    if (!sentinel)
        return;
    redis_close(sentinel->link);
    timer_free(sentinel->next_question);
    free(sentinel->master_host);
    free(sentinel);
}
