/* POST /run as a queue. The hold on a request is its connection: when the caller hangs up, the hold is lost.
 *
 * A caller who asked for events gets a feed of them. It begins as late as it can, for until then a job that
 * is handed back can still be answered with a status that says to send it again. */
#include "queues/http/open.h"

#include "base/clock.h"
#include "base/random.h"
#include "net/sse.h"
#include "queues/news.h"
#include "wire/result.h"

#include <inttypes.h>
#include <utlist.h>

enum {
    REVIEW_MS = 100,
    FIRST_KEEP_ALIVE_MS = 1000,
    KEEP_ALIVE_MS = 10000,

    /* The longest wait while the worker can run nothing. It covers a start, but not an outage. */
    UNABLE_WAIT_US = 5 * US_PER_SECOND,
};

struct request {
    struct delivery delivery;
    bool is_waiting;                /* for the worker to have room */
    struct http_incoming *incoming; /* NULL once answered or abandoned */
    struct buf envelope;
    struct buf job_id;
    int64_t arrived_at_us;
    bool is_feeding;
    struct timer *keep_alive;    /* once a call that streams has begun */
    struct request *prev, *next; /* among those waiting */
};

struct http_queue {
    struct queue queue;
    struct loop *loop;
    struct http_server *server;
    const struct http_config *config;
    char *id_prefix;
    int64_t received;

    struct allowance allowed;
    struct request *waiting;
    size_t waiting_count;
    struct news news;
    struct deferred turn;
    struct timer *review; /* set while any request waits */
    bool announced;
    bool closing;
};

static struct http_queue *queue_of(const struct request *request)
{
    return CONTAINER_OF(request->delivery.queue, struct http_queue, queue);
}

static void free_request(struct request *request)
{
    timer_free(request->keep_alive);
    buf_free(&request->envelope);
    buf_free(&request->job_id);
    free(request);
}

static void stop_waiting(struct http_queue *http, struct request *request)
{
    DL_DELETE(http->waiting, request);
    http->waiting_count--;
    request->is_waiting = false;
}

static void discard(struct delivery *delivery)
{
    free_request(CONTAINER_OF(delivery, struct request, delivery));
}

static void end(struct request *request)
{
    request->incoming = NULL;
    news_post(&queue_of(request)->news, &request->delivery, NEWS_OVER);
}

/* Answers a request that the worker will not run. */
static void turn_away(const struct http_queue *http, struct http_incoming *incoming, bool is_full)
{
    struct error err;

    if (http_server_is_draining(http->server)) {
        http_refuse_as_draining(incoming);
    } else if (is_full) {
        error_set(
            &err, ERROR_NO_CAPACITY,
            "the worker is full: send the call again later, or raise `concurrency`, `http.max_waiting` or "
            "`http.wait_seconds`");
        http_refuse(incoming, HTTP_TOO_MANY, &err);
    } else {
        error_set(&err, ERROR_SANDBOX,
                  "the worker cannot run calls now: see its log, and check that its container engine is up");
        http_refuse(incoming, HTTP_UNAVAILABLE, &err);
    }
}

static void drop_waiting(struct http_queue *http, struct request *request)
{
    stop_waiting(http, request);
    turn_away(http, request->incoming, http->allowed.open);
    free_request(request);
}

static void offer_waiting(struct http_queue *http)
{
    while (http->waiting && http->allowed.calls > 0 && http->allowed.bytes > 0 &&
           !http_server_is_congested(http->server)) {
        struct request *request = http->waiting;

        stop_waiting(http, request);
        http->allowed.calls--;
        http->allowed.bytes -= MIN(http->allowed.bytes, request->envelope.size);
        http->queue.events->taken(http->queue.context, &request->delivery);
    }
}

static bool has_waited_enough(const struct http_queue *http, const struct request *request)
{
    int64_t waited_us = clock_now_us() - request->arrived_at_us;

    return (double)waited_us >= http->config->wait_seconds * US_PER_SECOND ||
           (!http->allowed.open && waited_us >= UNABLE_WAIT_US) || http_server_is_draining(http->server);
}

static void trim_waiting(struct http_queue *http)
{
    while (http->waiting && has_waited_enough(http, http->waiting))
        drop_waiting(http, http->waiting);
    while (http->waiting && http->waiting_count > (size_t)http->config->max_waiting)
        drop_waiting(http, http->waiting->prev);
    if (http->waiting && !timer_is_set(http->review))
        timer_start(http->review, REVIEW_MS);
}

static void finish_closing(struct http_queue *http)
{
    loop_cancel(http->loop, &http->turn);
    timer_free(http->review);
    http->queue.events->closed(http->queue.context);
    free(http->id_prefix);
    free(http);
}

static void take_turn(void *context)
{
    struct http_queue *http = context;

    if (!http->announced) {
        http->announced = true;
        http->queue.events->ready(http->queue.context);
    }
    offer_waiting(http);
    trim_waiting(http);
    news_tell(&http->news);
    if (http->closing && !http->waiting)
        finish_closing(http);
}

static void on_abandoned(void *context)
{
    struct request *request = context;

    if (request->is_waiting) {
        stop_waiting(queue_of(request), request);
        free_request(request);
    } else {
        end(request);
    }
}

static void on_request(void *context, struct http_incoming *incoming, struct buf *body)
{
    struct http_queue *http = context;
    struct request *request = mem_alloc(sizeof(*request));
    struct slice given_id = http_parameter(incoming, "job_id");

    request->is_waiting = true;
    request->incoming = incoming;
    request->arrived_at_us = clock_now_us();
    request->envelope = *body;
    *body = (struct buf){0};
    if (given_id.size > 0)
        buf_append(&request->job_id, given_id);
    else
        buf_printf(&request->job_id, "%s-%" PRId64, http->id_prefix, ++http->received);
    request->delivery = (struct delivery){
        .queue = &http->queue,
        .envelope = buf_slice(&request->envelope),
        .job_id = slice_head(buf_slice(&request->job_id), given_id.size),
        .position = buf_slice(&request->job_id),
        .enqueued_wall_us = clock_wall_us(),
    };
    DL_APPEND(http->waiting, request);
    http->waiting_count++;
    http_hold(incoming, on_abandoned, request);
    loop_defer(http->loop, &http->turn);
}

static void allow(struct queue *queue, struct allowance allowance)
{
    struct http_queue *http = CONTAINER_OF(queue, struct http_queue, queue);

    http->allowed = allowance;
    if (http->waiting && (allowance.calls > 0 || !allowance.open))
        loop_defer(http->loop, &http->turn);
}

static struct buf *feed(struct request *request)
{
    if (!request->is_feeding)
        http_begin_feed(request->incoming, SSE_TYPE);
    request->is_feeding = true;
    if (request->keep_alive)
        timer_start(request->keep_alive, KEEP_ALIVE_MS);
    return http_feed(request->incoming);
}

static void keep_alive(void *context)
{
    struct request *request = context;

    if (request->incoming)
        buf_append_text(feed(request), SSE_KEEP_ALIVE);
}

static void begin(struct delivery *delivery, UNUSED unsigned attempt, bool awaited)
{
    struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    if (delivery->streams && !request->keep_alive) {
        request->keep_alive = timer_new(queue_of(request)->loop, keep_alive, request);
        timer_start(request->keep_alive, FIRST_KEEP_ALIVE_MS);
    }
    if (awaited)
        news_post(&queue_of(request)->news, delivery, NEWS_BEGUN);
}

static void publish(struct delivery *delivery, const struct message *message)
{
    struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    if (request->incoming)
        sse_put(feed(request), EVENT_OUTPUT, message->body);
}

static size_t backlog(const struct delivery *delivery)
{
    const struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    return request->incoming ? http_unsent_bytes(request->incoming) : 0;
}

static void end_feed(struct request *request, struct slice result)
{
    sse_put(feed(request), EVENT_RESULT, result);
    http_end_feed(request->incoming);
}

static void break_off_feed(struct request *request, struct slice job_id)
{
    AUTO_BUF struct buf result = {0};
    struct error err;

    error_set(
        &err, ERROR_WORKER_LOST,
        "the worker had to give the call up, and it may have had effects: send it again if that is safe");
    result_write(&result, &(struct result){.failure = &err, .facts.job_id = job_id});
    end_feed(request, buf_slice(&result));
}

static void settle(struct delivery *delivery, const struct reply *reply)
{
    struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    if (request->incoming && delivery->unhurried)
        http_gather_reply(request->incoming);
    if (request->incoming && delivery->streams)
        end_feed(request, reply->result);
    else if (request->incoming)
        http_reply(request->incoming, HTTP_OK, HTTP_JSON, reply->result);
    end(request);
}

static void hand_back(struct delivery *delivery, struct slice job_id, UNUSED unsigned attempts)
{
    struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    if (request->incoming && request->is_feeding)
        break_off_feed(request, job_id);
    else if (request->incoming)
        turn_away(queue_of(request), request->incoming, false);
    end(request);
}

static void close_queue(struct queue *queue)
{
    struct http_queue *http = CONTAINER_OF(queue, struct http_queue, queue);

    http_server_drain(http->server);
    http->allowed.calls = 0;
    http->closing = true;
    loop_defer(http->loop, &http->turn);
}

struct queue *http_queue_open(struct loop *loop, struct http_server *server, const struct http_config *config)
{
    static const struct queue_ops ops = {
        .allow = allow,
        .begin = begin,
        .settle = settle,
        .hand_back = hand_back,
        .close = close_queue,
        .publish = publish,
        .backlog = backlog,
    };
    struct http_queue *http = mem_alloc(sizeof(*http));

    http->queue = (struct queue){.ops = &ops, .name = "HTTP", .weight = 1};
    http->loop = loop;
    http->server = server;
    http->config = config;
    http->id_prefix = random_name("http", '-');
    http->turn = (struct deferred){.run = take_turn, .context = http};
    http->news = (struct news){loop, &http->turn, .discard = discard};
    http->review = timer_new(loop, take_turn, http);
    http_server_route(server, (struct http_route){"POST", "/run", on_request, .context = http});
    loop_defer(loop, &http->turn);
    return &http->queue;
}
