/* Adding new requests. One whose connection breaks is reported, not sent again: its caller is still there. */
#include "queues/redis/internal.h"

#include <utlist.h>

static void tell_refused(void *context)
{
    struct redis_queue *queue = context;
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "%s is out of reach", queue->config->name);
    for (struct addition *addition; (addition = queue->additions.refused);) {
        DL_DELETE(queue->additions.refused, addition);
        addition->done(addition, &err);
    }
}

static void on_added(void *context, redisReply *reply)
{
    struct redis_queue *queue = context;
    struct addition *addition = queue->additions.sent;
    struct error err;

    DL_DELETE(queue->additions.sent, addition);
    addition->done(addition, redis_check(reply, &err) ? NULL : &err);
}

void additions_add(struct queue *base, struct addition *addition, struct slice job_id, struct slice envelope)
{
    struct redis_queue *queue = redis_queue_of(base);

    if (!redis_is_up(queue->writer)) {
        DL_APPEND(queue->additions.refused, addition);
        loop_defer(queue->loop, &queue->additions.tell);
        return;
    }
    DL_APPEND(queue->additions.sent, addition);
    redis_command(queue->writer, "XADD", 6, on_added, queue);
    redis_add_text(queue->writer, queue->config->requests);
    redis_add_text(queue->writer, "*");
    redis_add_text(queue->writer, "job_id");
    redis_add(queue->writer, job_id);
    redis_add_text(queue->writer, "envelope");
    redis_add(queue->writer, envelope);
}

void additions_forget_connection(struct redis_queue *queue)
{
    DL_CONCAT(queue->additions.refused, queue->additions.sent);
    queue->additions.sent = NULL;
    loop_defer(queue->loop, &queue->additions.tell);
}

void additions_init(struct redis_queue *queue)
{
    queue->additions.tell = (struct deferred){.run = tell_refused, .context = queue};
}

void additions_free(struct redis_queue *queue)
{
    additions_forget_connection(queue);
    loop_cancel(queue->loop, &queue->additions.tell);
    tell_refused(queue);
}
