/* POST /run as a queue. The hold on a request is its connection: when the caller hangs up, the hold is lost.
 */
#include "queues/http/open.h"

#include "base/clock.h"
#include "base/random.h"

#include <inttypes.h>
#include <utlist.h>

enum {
    REVIEW_MS = 100,

    /* The longest wait while the worker can run nothing. It covers a start, but not an outage. */
    UNABLE_WAIT_US = 5 * US_PER_SECOND,
};

enum state {
    STATE_WAITING, /* for the worker to have room */
    STATE_TAKEN,
    STATE_BEGUN, /* and the worker has yet to be told */
    STATE_ENDED, /* likewise */
};

struct request {
    struct delivery delivery;
    enum state state;
    struct http_incoming *incoming; /* NULL once answered or abandoned */
    struct buf envelope;
    struct buf job_id;
    int64_t arrived_at_us;
    struct request *prev, *next; /* among those waiting, or those with news */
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
    struct request *with_news;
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
    buf_free(&request->envelope);
    buf_free(&request->job_id);
    free(request);
}

static void stop_waiting(struct http_queue *http, struct request *request)
{
    DL_DELETE(http->waiting, request);
    http->waiting_count--;
    request->state = STATE_TAKEN;
}

static void post_news(struct request *request, enum state state)
{
    struct http_queue *http = queue_of(request);

    if (request->state == STATE_TAKEN)
        DL_APPEND(http->with_news, request);
    request->state = MAX(request->state, state);
    loop_defer(http->loop, &http->turn);
}

static void tell_news(struct http_queue *http, struct request *request)
{
    struct queue *queue = &http->queue;

    DL_DELETE(http->with_news, request);
    if (request->state == STATE_BEGUN) {
        request->state = STATE_TAKEN;
        queue->events->begun(queue->context, &request->delivery);
        return;
    }
    queue->events->released(queue->context, &request->delivery);
    free_request(request);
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
    while (http->with_news)
        tell_news(http, http->with_news);
    if (http->closing && !http->waiting)
        finish_closing(http);
}

static void on_abandoned(void *context)
{
    struct request *request = context;

    request->incoming = NULL;
    if (request->state == STATE_WAITING) {
        stop_waiting(queue_of(request), request);
        free_request(request);
    } else {
        post_news(request, STATE_ENDED);
    }
}

static void on_request(void *context, struct http_incoming *incoming, struct buf *body)
{
    struct http_queue *http = context;
    struct request *request = mem_alloc(sizeof(*request));
    struct slice given_id = http_parameter(incoming, "job_id");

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

static void begin(struct delivery *delivery, UNUSED unsigned attempt, bool awaited)
{
    if (awaited)
        post_news(CONTAINER_OF(delivery, struct request, delivery), STATE_BEGUN);
}

static void end(struct request *request)
{
    request->incoming = NULL;
    post_news(request, STATE_ENDED);
}

static void settle(struct delivery *delivery, const struct reply *reply)
{
    struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    if (request->incoming)
        http_reply(request->incoming, HTTP_OK, HTTP_JSON, reply->result);
    end(request);
}

static void hand_back(struct delivery *delivery, UNUSED struct slice job_id, UNUSED unsigned attempts)
{
    struct request *request = CONTAINER_OF(delivery, struct request, delivery);

    if (request->incoming)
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
        .allow = allow, .begin = begin, .settle = settle, .hand_back = hand_back, .close = close_queue};
    struct http_queue *http = mem_alloc(sizeof(*http));

    http->queue = (struct queue){.ops = &ops, .name = "HTTP", .weight = 1};
    http->loop = loop;
    http->server = server;
    http->config = config;
    http->id_prefix = random_name("http", '-');
    http->turn = (struct deferred){.run = take_turn, .context = http};
    http->review = timer_new(loop, take_turn, http);
    http_server_route(server, (struct http_route){"POST", "/run", on_request, .context = http});
    loop_defer(loop, &http->turn);
    return &http->queue;
}
