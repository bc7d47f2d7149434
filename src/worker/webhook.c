#include "worker/webhook.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/log.h"
#include "net/http.h"
#include "wire/result.h"
#include "worker/notice.h"
#include "worker/status.h"

#include <inttypes.h>
#include <utlist.h>

enum {
    POSTS_PER_RECEIVER = 16,
    MAX_WAITING_BYTES = 64 << 20,
    SHORTEST_BACKOFF_MS = 250,
    LONGEST_BACKOFF_MS = 60000,
    STATUS_GONE = 410,
};

enum post_state {
    POST_LINED_UP,
    POST_SENDING,
    POST_RESTING,
    POST_STATE_COUNT,
};

struct load {
    size_t count;
    size_t bytes;
};

/* A notice that this worker holds. */
struct post {
    struct webhooks *webhooks;
    struct delivery *delivery;
    struct notice notice;
    struct webhook_url url;
    struct receiver *receiver; /* NULL unless it is in one of that one's lists */
    enum post_state state;
    size_t *held; /* NULL while it waits aside */
    struct http_exchange *exchange;
    struct timer *backoff;
    struct post *prev, *next;
};

/* An entry of `webhooks.allow`. One that is down holds up only its own results. */
struct receiver {
    const char *name;
    struct post *posts[POST_STATE_COUNT];
    size_t sending;
    struct load aside;
    bool is_failing; /* its last POST did */
    struct log_limit complaints;
};

struct webhooks {
    struct net *net;
    const struct webhook_config *config;
    loop_callback *changed;
    void *context;
    struct load aside;
    bool draining;
    struct deferred advance;
    struct log_limit burials;
    struct receiver receivers[];
};

static void count_aside(struct post *post, int sign)
{
    struct load *loads[] = {&post->webhooks->aside, &post->receiver->aside};

    for (size_t i = 0; i < ARRAY_SIZE(loads); i++) {
        loads[i]->count += (size_t)sign;
        loads[i]->bytes += (size_t)sign * post->delivery->envelope.size;
    }
}

static bool is_below(const struct webhooks *webhooks, struct load load, size_t parts)
{
    return load.count * parts < (size_t)webhooks->config->max_waiting &&
           load.bytes * parts < MAX_WAITING_BYTES;
}

/* A receiver can always have its even share of the room, whatever the others have taken. */
static bool set_aside(struct post *post)
{
    struct webhooks *webhooks = post->webhooks;

    if (post->held && (is_below(webhooks, webhooks->aside, 1) ||
                       is_below(webhooks, post->receiver->aside, webhooks->config->allow.count))) {
        --*post->held;
        post->held = NULL;
        count_aside(post, 1);
    }
    return !post->held;
}

static void leave_list(struct post *post)
{
    struct webhooks *webhooks = post->webhooks;

    DL_DELETE(post->receiver->posts[post->state], post);
    post->receiver->sending -= post->state == POST_SENDING;
    loop_defer(net_loop(webhooks->net), &webhooks->advance);
}

static void move(struct post *post, enum post_state state)
{
    leave_list(post);
    post->state = state;
    post->receiver->sending += state == POST_SENDING;
    DL_APPEND(post->receiver->posts[state], post);
}

/* After this, a post only waits to be released. */
static void withdraw(struct post *post)
{
    if (!post->receiver)
        return;
    leave_list(post);
    if (!post->held)
        count_aside(post, -1);
    post->receiver = NULL;
    http_cancel(post->exchange);
    timer_free(post->backoff);
}

static void settle(struct post *post, struct reply reply)
{
    reply.job_id = post->delivery->job_id;
    reply.silent = true;
    withdraw(post);
    post->delivery->queue->ops->settle(post->delivery, &reply);
}

static void hand_back(struct post *post)
{
    withdraw(post);
    post->delivery->queue->ops->hand_back(post->delivery, post->delivery->job_id, 0);
}

static void bury(struct post *post, const struct error *cause)
{
    AUTO_BUF struct buf result = {0};
    struct slice job_id = slice_head(post->delivery->job_id, ENVELOPE_MAX_NAME_BYTES);

    if (log_limit_allows(&post->webhooks->burials))
        log_job(LOG_LEVEL_WARNING, job_id, SLICE(""), "its webhook is now a dead letter: %s", cause->message);
    result_write(&result, &(struct result){.failure = cause, .facts.job_id = job_id});
    status_note_dead(post->delivery, NULL, cause->kind);
    settle(post, (struct reply){.result = buf_slice(&result), .dead = true});
}

static void bury_for_lack_of_room(struct post *post)
{
    struct error err;

    error_set(&err, ERROR_WEBHOOK,
              "%s is failing, and too many results wait for it already; see `webhooks.max_waiting`",
              post->receiver->name);
    bury(post, &err);
}

static void copy_notice(struct delivery *delivery, UNUSED struct slice result, struct buf *envelope)
{
    buf_append(envelope, delivery->envelope);
}

/* Held any longer, a notice would keep Redis from trimming the requests behind it. */
static void on_rested(void *post)
{
    settle(post, (struct reply){.follow_up = copy_notice});
}

/* Waiting for as long as the result is old doubles the wait, and needs no count of tries. */
static void rest(struct post *post, int64_t age_ms, int64_t left_ms)
{
    int64_t wait_ms = MIN(MAX(MIN(age_ms, left_ms), SHORTEST_BACKOFF_MS), LONGEST_BACKOFF_MS);

    move(post, POST_RESTING);
    post->backoff = timer_new(net_loop(post->webhooks->net), on_rested, post);
    timer_start(post->backoff, (uint64_t)wait_ms);
}

static void on_failure(struct post *post, struct error *cause, bool is_final)
{
    int64_t age_ms = (clock_wall_us() - post->notice.finished_wall_us) / US_PER_MS;
    int64_t left_ms = (int64_t)(post->webhooks->config->retry_seconds * 1000) - age_ms;

    cause->kind = ERROR_WEBHOOK;
    error_wrap(cause, "a POST to %s failed", post->receiver->name);
    if (is_final || left_ms <= 0) {
        bury(post, cause);
        return;
    }
    if (log_limit_allows(&post->receiver->complaints))
        log_warning("%s; it will be tried again", cause->message);
    if (post->webhooks->draining)
        hand_back(post);
    else if (set_aside(post))
        rest(post, age_ms, left_ms);
    else
        bury_for_lack_of_room(post);
}

static void on_answered(void *context, const struct http_response *response, const struct error *err)
{
    struct post *post = context;
    struct error cause;

    post->exchange = NULL;
    post->receiver->is_failing = err || !http_is_success(response->status);
    if (!post->receiver->is_failing) {
        settle(post, (struct reply){0});
        return;
    }
    if (err)
        cause = *err;
    else
        error_set(&cause, ERROR_WEBHOOK, "the answer was HTTP %d", response->status);
    on_failure(post, &cause, response && response->status == STATUS_GONE);
}

static void ignore_body(UNUSED void *context, UNUSED struct slice bytes)
{
}

/* The headers are those of Standard Webhooks. */
static void send_post(struct post *post)
{
    const struct webhook_config *config = post->webhooks->config;
    int64_t now = clock_wall_us() / US_PER_SECOND;
    AUTO_FREE char *heading = mem_format("%s.%" PRId64 ".", post->notice.id, now);
    AUTO_STRLIST struct strlist headers = {0};
    char signature[SIGNATURE_TEXT_SIZE];

    signature_text(signature, buf_slice(&config->key), slice_of(heading), post->notice.result);
    strlist_add(&headers, "Content-Type: application/json");
    strlist_adopt(&headers, mem_format("webhook-id: %s", post->notice.id));
    strlist_adopt(&headers, mem_format("webhook-timestamp: %" PRId64, now));
    strlist_adopt(&headers, mem_format("webhook-signature: v1,%s", signature));

    const struct http_request request = {
        .endpoint = &(struct endpoint){.host = post->url.host,
                                       .port = post->url.port,
                                       .tls = post->url.tls,
                                       .ca_file = config->ca_file},
        .method = "POST",
        .path = post->url.path,
        .headers = (const char *const *)headers.items,
        .body = post->notice.result,
        .timeout_ms = (uint64_t)(config->timeout_seconds * 1000),
    };

    move(post, POST_SENDING);
    post->exchange =
        http_send(post->webhooks->net, &request, (struct http_events){ignore_body, on_answered}, post);
}

/* With no room aside, a slow receiver slows the intake, but a failing one must not. */
static void advance_receiver(struct receiver *receiver)
{
    struct post *post;
    struct post *next;

    DL_FOREACH_SAFE(receiver->posts[POST_LINED_UP], post, next) {
        bool is_aside = set_aside(post);

        if (receiver->sending < POSTS_PER_RECEIVER)
            send_post(post);
        else if (!is_aside && receiver->is_failing)
            bury_for_lack_of_room(post);
    }
}

static void advance(void *context)
{
    struct webhooks *webhooks = context;

    for (size_t i = 0; i < webhooks->config->allow.count; i++)
        advance_receiver(&webhooks->receivers[i]);
    webhooks->changed(webhooks->context);
}

bool webhooks_want(const struct delivery *delivery)
{
    return notice_is(delivery->envelope) && delivery->queue->ops->add;
}

void webhooks_take(struct webhooks *webhooks, struct delivery *delivery, size_t *held)
{
    const struct webhook_config *config = webhooks->config;
    struct post *post = mem_alloc(sizeof(*post));
    struct error err;

    post->webhooks = webhooks;
    post->delivery = delivery;
    post->held = held;
    ++*held;
    delivery->owner = post;
    if (webhooks->draining) {
        hand_back(post);
    } else if (notice_read(&post->notice, delivery->envelope, buf_slice(&config->key), &err) &&
               webhook_url_check(config, post->notice.url, &post->url, &err)) {
        post->receiver = &webhooks->receivers[post->url.receiver];
        DL_APPEND(post->receiver->posts[POST_LINED_UP], post);
    } else {
        bury(post, &err);
    }
    loop_defer(net_loop(webhooks->net), &webhooks->advance);
}

void webhooks_released(struct delivery *delivery)
{
    struct post *post = delivery->owner;

    withdraw(post);
    if (post->held)
        --*post->held;
    post->webhooks->changed(post->webhooks->context);
    webhook_url_free(&post->url);
    notice_free(&post->notice);
    free(post);
}

static void hand_back_all(struct webhooks *webhooks, enum post_state state)
{
    for (size_t i = 0; i < webhooks->config->allow.count; i++)
        while (webhooks->receivers[i].posts[state])
            hand_back(webhooks->receivers[i].posts[state]);
}

void webhooks_drain(struct webhooks *webhooks)
{
    webhooks->draining = true;
    hand_back_all(webhooks, POST_LINED_UP);
    hand_back_all(webhooks, POST_RESTING);
}

bool webhooks_are_posting(const struct webhooks *webhooks)
{
    for (size_t i = 0; i < webhooks->config->allow.count; i++)
        if (webhooks->receivers[i].sending > 0)
            return true;
    return false;
}

void webhooks_close(struct webhooks *webhooks)
{
    webhooks_drain(webhooks);
    hand_back_all(webhooks, POST_SENDING);
}

struct webhooks *webhooks_new(struct net *net, const struct webhook_config *config, loop_callback *changed,
                              void *context)
{
    struct webhooks *webhooks = mem_alloc(sizeof(*webhooks) + config->allow.count * sizeof(struct receiver));

    webhooks->net = net;
    webhooks->config = config;
    webhooks->changed = changed;
    webhooks->context = context;
    webhooks->advance = (struct deferred){.run = advance, .context = webhooks};
    for (size_t i = 0; i < config->allow.count; i++)
        webhooks->receivers[i].name = config->allow.items[i];
    return webhooks;
}

void webhooks_free(struct webhooks *webhooks)
{
    loop_cancel(net_loop(webhooks->net), &webhooks->advance);
    free(webhooks);
}
