#include "worker/embedded.h"

#include "queues/news.h"
#include "worker/worker.h"

#include <utlist.h>

struct request {
    struct delivery delivery;
    struct buf events; /* which the client has yet to hear; each ends with NUL */
    struct buf result;
    bool is_settled;
    bool is_abandoned;
    struct request *prev, *next; /* among those unread, or those taken */
    char text[];                 /* the job id, then the envelope */
};

/* Both ends of a queue that is only a list. */
struct embedded {
    struct client client;
    struct queue queue;
    struct loop *loop;
    struct worker *worker;
    char *worker_name;
    struct request *unread;
    struct request *taken;
    struct news news;
    struct allowance allowed;
    struct deferred turn;
    bool announced;
    bool client_closed;
    bool queue_closed;
};

static struct embedded *embedded_of(const struct delivery *delivery)
{
    return CONTAINER_OF(delivery->queue, struct embedded, queue);
}

static struct request *request_of(struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct request, delivery);
}

static void free_request(struct request *request)
{
    buf_free(&request->events);
    buf_free(&request->result);
    free(request);
}

static void tell_client(struct delivery *delivery)
{
    struct embedded *embedded = embedded_of(delivery);
    struct request *request = request_of(delivery);

    while (request->events.size > 0) {
        struct slice event = slice_of(request->events.data);

        if (!embedded->client_closed)
            client_tell_output(&embedded->client, delivery->job_id, event);
        buf_consume(&request->events, event.size + 1);
    }
    if (request->is_settled && !request->is_abandoned && !embedded->client_closed)
        embedded->client.events->reply(embedded->client.context, delivery->job_id,
                                       buf_slice(&request->result));
}

static void discard(struct delivery *delivery)
{
    struct embedded *embedded = embedded_of(delivery);
    struct request *request = request_of(delivery);

    DL_DELETE(embedded->taken, request);
    free_request(request);
}

static void take_turn(void *context)
{
    struct embedded *embedded = context;
    struct queue *queue = &embedded->queue;

    if (!embedded->announced && !embedded->client_closed) {
        embedded->announced = true;
        queue->events->ready(queue->context);
        embedded->client.events->ready(embedded->client.context);
    }
    news_tell(&embedded->news);
    while (embedded->unread && embedded->allowed.calls > 0 && embedded->allowed.bytes > 0) {
        struct request *request = embedded->unread;

        DL_DELETE(embedded->unread, request);
        DL_APPEND(embedded->taken, request);
        embedded->allowed.calls--;
        embedded->allowed.bytes -= MIN(embedded->allowed.bytes, request->delivery.envelope.size);
        queue->events->taken(queue->context, &request->delivery);
    }
    if (embedded->queue_closed)
        queue->events->closed(queue->context);
}

static void allow(struct queue *queue, struct allowance allowance)
{
    struct embedded *embedded = CONTAINER_OF(queue, struct embedded, queue);

    embedded->allowed = allowance;
    if (allowance.calls > 0 && embedded->unread)
        loop_defer(embedded->loop, &embedded->turn);
}

static void begin(struct delivery *delivery, UNUSED unsigned attempt, bool awaited)
{
    if (awaited)
        news_post(&embedded_of(delivery)->news, delivery, NEWS_BEGUN);
}

static void settle(struct delivery *delivery, const struct reply *reply)
{
    struct request *request = request_of(delivery);

    request->is_settled = true;
    buf_append(&request->result, reply->result);
    news_post(&embedded_of(delivery)->news, delivery, NEWS_OVER);
}

/* A client does not hear of `pending`. */
static void publish(struct delivery *delivery, const struct message *message)
{
    if (message->kind != MESSAGE_EVENT)
        return;

    struct buf *events = &request_of(delivery)->events;

    buf_append(events, message->body);
    buf_append_byte(events, '\0');
    news_post(&embedded_of(delivery)->news, delivery, NEWS_PUBLISHED);
}

/* This happens only while closing, so the request is dropped. */
static void hand_back(struct delivery *delivery, UNUSED struct slice job_id, UNUSED unsigned attempts)
{
    news_post(&embedded_of(delivery)->news, delivery, NEWS_OVER);
}

static void close_queue(struct queue *queue)
{
    struct embedded *embedded = CONTAINER_OF(queue, struct embedded, queue);

    embedded->allowed.calls = 0;
    embedded->queue_closed = true;
    loop_defer(embedded->loop, &embedded->turn);
}

static void send_request(struct client *client, struct slice job_id, struct slice envelope)
{
    struct embedded *embedded = CONTAINER_OF(client, struct embedded, client);
    struct request *request = mem_alloc(sizeof(*request) + job_id.size + envelope.size);

    memcpy(mempcpy(request->text, job_id.data, job_id.size), envelope.data, envelope.size);
    request->delivery = (struct delivery){
        .queue = &embedded->queue,
        .job_id = {request->text, job_id.size},
        .envelope = {request->text + job_id.size, envelope.size},
    };
    DL_APPEND(embedded->unread, request);
    loop_defer(embedded->loop, &embedded->turn);
}

/* The worker kills a call whose delivery is released unasked. */
static void abandon(struct client *client, struct slice job_id)
{
    struct embedded *embedded = CONTAINER_OF(client, struct embedded, client);
    struct request *request, *next;

    DL_FOREACH(embedded->taken, request) {
        if (slice_equal(request->delivery.job_id, job_id)) {
            request->is_abandoned = true;
            news_post(&embedded->news, &request->delivery, NEWS_OVER);
        }
    }
    DL_FOREACH_SAFE(embedded->unread, request, next) {
        if (slice_equal(request->delivery.job_id, job_id)) {
            DL_DELETE(embedded->unread, request);
            free_request(request);
        }
    }
}

static void close_client(struct client *client)
{
    struct embedded *embedded = CONTAINER_OF(client, struct embedded, client);

    embedded->client_closed = true;
    worker_drain(embedded->worker, 0);
}

static void on_stopped(void *context, UNUSED const struct error *failure)
{
    struct embedded *embedded = context;
    struct request *request;
    struct request *next;

    DL_FOREACH_SAFE(embedded->unread, request, next)
        free_request(request);
    loop_cancel(embedded->loop, &embedded->turn);
    embedded->client.events->closed(embedded->client.context);
    free(embedded->worker_name);
    free(embedded);
}

struct client *embedded_client_open(struct net *net, const struct config *config)
{
    static const struct client_ops client_ops = {
        .send = send_request, .close = close_client, .abandon = abandon};
    static const struct queue_ops queue_ops = {
        .allow = allow,
        .begin = begin,
        .settle = settle,
        .hand_back = hand_back,
        .close = close_queue,
        .publish = publish,
    };
    static const struct worker_events worker_events = {.stopped = on_stopped};
    struct embedded *embedded = mem_alloc(sizeof(*embedded));

    embedded->client.ops = &client_ops;
    embedded->queue = (struct queue){.ops = &queue_ops, .name = "this process", .weight = 1};
    embedded->loop = net_loop(net);
    embedded->turn = (struct deferred){.run = take_turn, .context = embedded};
    embedded->news =
        (struct news){embedded->loop, &embedded->turn, .introduce = tell_client, .discard = discard};
    embedded->worker_name = worker_make_name();
    embedded->worker =
        worker_new(net, config, embedded->worker_name, WORKER_EMBEDDED, &worker_events, embedded);
    worker_add_queue(embedded->worker, &embedded->queue);
    loop_defer(embedded->loop, &embedded->turn);
    return &embedded->client;
}
