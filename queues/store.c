#include "queues/store_request.h"

static void submit(struct store *store, struct store_request *request, struct store_wait *wait)
{
    request->wait = wait;
    if (wait)
        wait->request = request;
    store->ops->submit(store, request);
}

void store_swap(struct store *store, const struct store_swap *swap, struct store_wait *wait)
{
    struct store_request *request =
        mem_alloc(sizeof(*request) + swap->key.size + swap->expected.size + swap->replacement.size);
    char *room = request->bytes;

    request->verb = STORE_SWAP;
    request->swap = *swap;
    request->swap.key = slice_copy(&room, swap->key);
    request->swap.expected = slice_copy(&room, swap->expected);
    request->swap.replacement = slice_copy(&room, swap->replacement);
    submit(store, request, wait);
}

void store_find_worker(struct store *store, struct slice address, struct store_wait *wait)
{
    AUTO_FREE char *key = mem_format(STORE_WORKER_KEY "%.*s", SLICE_ARG(address));

    store_swap(store, &(struct store_swap){.key = slice_of(key)}, wait);
}

static struct store_request *new_message(enum store_verb verb, struct slice address,
                                         const struct store_message *message)
{
    size_t size = address.size + message->topic.size + message->head.size + message->body.size;
    struct store_request *request = mem_resize(NULL, sizeof(*request) + size, 1);
    char *room = request->bytes;

    *request = (struct store_request){.verb = verb};
    request->address = slice_copy(&room, address);
    request->message.topic = slice_copy(&room, message->topic);
    request->message.head = slice_copy(&room, message->head);
    request->message.body = slice_copy(&room, message->body);
    return request;
}

void store_send(struct store *store, struct slice address, const struct store_message *message,
                struct store_wait *wait)
{
    submit(store, new_message(STORE_SEND, address, message), wait);
}

void store_broadcast(struct store *store, const struct store_message *message, struct store_wait *wait)
{
    submit(store, new_message(STORE_BROADCAST, SLICE(""), message), wait);
}

void store_read_posts(struct store *store, struct store_wait *wait)
{
    struct store_request *request = mem_alloc(sizeof(*request));

    request->verb = STORE_READ_POSTS;
    submit(store, request, wait);
}

void store_forget(struct store_wait *wait)
{
    if (wait->request)
        wait->request->wait = NULL;
    wait->request = NULL;
}

void store_request_end(struct store_request *request, struct slice value, const struct error *err)
{
    struct store_wait *wait = request->wait;

    free(request);
    if (!wait)
        return;
    wait->request = NULL;
    wait->done(wait, value, err);
}
