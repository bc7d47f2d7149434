/* Calls that other workers hand to this one, because it has their session. To the worker they are one more
 * queue, which never says no: each sender has already counted its calls against its own `concurrency`.
 *
 *     sender                      owner
 *     call                    ->
 *     ask, once a second      ->
 *                             <-  unknown, if it has no such call
 *     cancel                  ->
 *                             <-  event ... result, or declined if it did not start
 *
 * Each message's head is a JSON object whose `id` is the sender's number for the call. */
#pragma once

#include "queues/queue.h"
#include "queues/store.h"

#define TOPIC_CALL "call" /* `job_id`, `attempts`, `enqueued_us`; the body is the envelope */
#define TOPIC_ASK "ask"
#define TOPIC_CANCEL "cancel"
#define TOPIC_EVENT "event"   /* the body is the event */
#define TOPIC_RESULT "result" /* `is_output`, `dead`; the body is the ToolResult */
#define TOPIC_DECLINED "declined"
#define TOPIC_UNKNOWN "unknown"

struct queue *inbox_open(struct loop *loop, struct store *store);

/* Ignores the topics that are for a sender. */
void inbox_receive(struct queue *queue, const struct store_message *message);
