#include "worker/inbox.h"

#include "base/json.h"
#include "queues/news.h"

#include <uthash.h>

struct letter {
    struct delivery delivery;
    struct slice key; /* the next two together */
    struct slice sender;
    struct slice id;
    UT_hash_handle hh;
    char bytes[];
};

struct inbox {
    struct queue queue;
    struct loop *loop;
    struct store *store;
    struct letter *letters;
    struct news news;
    struct deferred turn;
    bool announced;
    bool closing;
};

static struct inbox *inbox_of(const struct delivery *delivery)
{
    return CONTAINER_OF(delivery->queue, struct inbox, queue);
}

static struct letter *letter_of(struct delivery *delivery)
{
    return CONTAINER_OF(delivery, struct letter, delivery);
}

static void answer(struct inbox *inbox, struct slice sender, struct slice id, const char *topic,
                   const struct reply *reply)
{
    AUTO_BUF struct buf head = {0};

    buf_append_byte(&head, '{');
    json_put_raw(&head, "id", id);
    if (reply->is_output)
        json_put_raw(&head, "is_output", SLICE("true"));
    if (reply->dead)
        json_put_raw(&head, "dead", SLICE("true"));
    buf_append_byte(&head, '}');
    store_send(
        inbox->store, sender,
        &(struct store_message){.topic = slice_of(topic), .head = buf_slice(&head), .body = reply->result},
        NULL);
}

static void discard(struct delivery *delivery)
{
    struct inbox *inbox = inbox_of(delivery);
    struct letter *letter = letter_of(delivery);

    HASH_DEL(inbox->letters, letter);
    free(letter);
}

static void take_turn(void *context)
{
    struct inbox *inbox = context;
    struct queue *queue = &inbox->queue;

    if (!inbox->announced) {
        inbox->announced = true;
        queue->events->ready(queue->context);
    }
    news_tell(&inbox->news);
    if (!inbox->closing)
        return;
    loop_cancel(inbox->loop, &inbox->turn);
    queue->events->closed(queue->context);
    free(inbox);
}

static void allow(UNUSED struct queue *queue, UNUSED struct allowance allowance)
{
}

/* The sender put the attempt on record before it sent the call. */
static void begin(struct delivery *delivery, UNUSED unsigned attempt, bool awaited)
{
    if (awaited)
        news_post(&inbox_of(delivery)->news, delivery, NEWS_BEGUN);
}

static void end(struct delivery *delivery, const char *topic, const struct reply *reply)
{
    struct letter *letter = letter_of(delivery);

    answer(inbox_of(delivery), letter->sender, letter->id, topic, reply);
    news_post(&inbox_of(delivery)->news, delivery, NEWS_OVER);
}

static void settle(struct delivery *delivery, const struct reply *reply)
{
    end(delivery, TOPIC_RESULT, reply);
}

static void hand_back(struct delivery *delivery, UNUSED struct slice job_id, unsigned attempts)
{
    end(delivery, attempts > delivery->attempts ? TOPIC_UNKNOWN : TOPIC_DECLINED, &(struct reply){0});
}

static void publish(struct delivery *delivery, const struct message *message)
{
    const struct letter *letter = letter_of(delivery);

    answer(inbox_of(delivery), letter->sender, letter->id, TOPIC_EVENT,
           &(struct reply){.result = message->body});
}

static void close_inbox(struct queue *queue)
{
    struct inbox *inbox = CONTAINER_OF(queue, struct inbox, queue);

    inbox->closing = true;
    loop_defer(inbox->loop, &inbox->turn);
}

static struct letter *find(struct inbox *inbox, struct slice sender, struct slice id)
{
    AUTO_BUF struct buf key = {0};
    struct letter *letter;

    buf_append(&key, sender);
    buf_append(&key, id);
    HASH_FIND(hh, inbox->letters, key.data, key.size, letter);
    return letter;
}

static void take(struct inbox *inbox, const struct store_message *message, struct slice id)
{
    AUTO_BUF struct buf job_id = {0};

    json_unquote(&job_id, json_get(message->head, "job_id"));

    struct letter *letter = mem_resize(
        NULL, sizeof(*letter) + message->from.size + id.size + job_id.size + message->body.size, 1);
    char *room = letter->bytes;

    *letter = (struct letter){.key = {room, message->from.size + id.size}};
    letter->sender = slice_copy(&room, message->from);
    letter->id = slice_copy(&room, id);
    letter->delivery.queue = &inbox->queue;
    letter->delivery.job_id = slice_copy(&room, buf_slice(&job_id));
    letter->delivery.envelope = slice_copy(&room, message->body);
    letter->delivery.attempts = (unsigned)json_count(json_get(message->head, "attempts"));
    letter->delivery.enqueued_wall_us = json_count(json_get(message->head, "enqueued_us"));
    HASH_ADD_KEYPTR(hh, inbox->letters, letter->key.data, letter->key.size, letter);
    inbox->queue.events->taken(inbox->queue.context, &letter->delivery);
}

void inbox_receive(struct queue *queue, const struct store_message *message)
{
    struct inbox *inbox = CONTAINER_OF(queue, struct inbox, queue);
    struct slice id = json_get(message->head, "id");
    struct letter *letter = find(inbox, message->from, id);

    if (slice_equal(message->topic, SLICE(TOPIC_CALL)) && !letter && !inbox->closing)
        take(inbox, message, id);
    else if (slice_equal(message->topic, SLICE(TOPIC_ASK)) && !letter)
        answer(inbox, message->from, id, TOPIC_UNKNOWN, &(struct reply){0});
    else if (slice_equal(message->topic, SLICE(TOPIC_CANCEL)) && letter)
        news_post(&inbox->news, &letter->delivery, NEWS_OVER);
}

struct queue *inbox_open(struct loop *loop, struct store *store)
{
    static const struct queue_ops ops = {allow, begin, settle, hand_back, close_inbox, .publish = publish};
    struct inbox *inbox = mem_alloc(sizeof(*inbox));

    inbox->queue = (struct queue){.ops = &ops, .name = "the inbox"};
    inbox->loop = loop;
    inbox->store = store;
    inbox->turn = (struct deferred){.run = take_turn, .context = inbox};
    inbox->news = (struct news){loop, &inbox->turn, .discard = discard};
    loop_defer(loop, &inbox->turn);
    return &inbox->queue;
}
