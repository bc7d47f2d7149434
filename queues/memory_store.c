/* The store of a worker that is alone: a hash table. */
#include "queues/store_request.h"

#include "base/clock.h"

#include <uthash.h>
#include <utlist.h>

enum {
    SWEEP_MS = 60 * 1000,
    MAX_BYTES = 256 << 20, /* past this, no key is added; those that are there may still change */
};

struct item {
    struct slice key;
    struct slice value;
    int64_t expires_at_us;
    UT_hash_handle hh;
    char bytes[];
};

struct memory_store {
    struct store store;
    struct loop *loop;
    struct item *items;
    size_t bytes;
    struct store_request *requests;
    struct deferred turn;
    struct timer *sweeper;
    bool closing;
};

static size_t size_of(const struct item *item)
{
    return sizeof(*item) + item->key.size + item->value.size;
}

static void remove_item(struct memory_store *memory, struct item *item)
{
    memory->bytes -= size_of(item);
    HASH_DEL(memory->items, item);
    free(item);
}

static void remove_expired(struct memory_store *memory, int64_t now_us)
{
    struct item *item;
    struct item *next;

    HASH_ITER(hh, memory->items, item, next)
        if (item->expires_at_us <= now_us)
            remove_item(memory, item);
}

static void sweep(void *context)
{
    remove_expired(context, clock_now_us());
}

static struct slice apply(struct memory_store *memory, const struct store_swap *swap, struct error *err)
{
    int64_t now_us = clock_now_us();
    struct item *item;

    HASH_FIND(hh, memory->items, swap->key.data, swap->key.size, item);

    struct slice value = item && item->expires_at_us > now_us ? item->value : SLICE("");

    if (!slice_equal(value, swap->expected) && !slice_equal(value, swap->replacement) &&
        !(swap->or_absent && value.size == 0))
        return value;
    if (!item && swap->replacement.size > 0 && memory->bytes > MAX_BYTES) {
        error_set(err, ERROR_UNAVAILABLE, "this worker's memory for it, %d MiB, is full; set `store_url`",
                  MAX_BYTES >> 20);
        return SLICE("");
    }
    if (item)
        remove_item(memory, item);
    if (swap->replacement.size == 0)
        return SLICE("");
    item = mem_alloc(sizeof(*item) + swap->key.size + swap->replacement.size);

    char *room = item->bytes;

    item->key = slice_copy(&room, swap->key);
    item->value = slice_copy(&room, swap->replacement);
    item->expires_at_us = now_us + swap->ttl_ms * US_PER_MS;
    HASH_ADD_KEYPTR(hh, memory->items, item->key.data, item->key.size, item);
    memory->bytes += size_of(item);
    return item->value;
}

static void take_turn(void *context)
{
    struct memory_store *memory = context;

    while (memory->requests) {
        struct store_request *request = memory->requests;
        struct error err;

        err.kind = ERROR_NONE;
        DL_DELETE(memory->requests, request);

        struct slice value = request->verb == STORE_SWAP ? apply(memory, &request->swap, &err) : SLICE("");

        store_request_end(request, value, err.kind ? &err : NULL);
    }
    if (!memory->closing)
        return;

    struct store store = memory->store;

    remove_expired(memory, INT64_MAX);
    timer_free(memory->sweeper);
    loop_cancel(memory->loop, &memory->turn);
    free(memory);
    store.events->closed(store.context);
}

static void submit(struct store *store, struct store_request *request)
{
    struct memory_store *memory = CONTAINER_OF(store, struct memory_store, store);

    DL_APPEND(memory->requests, request);
    loop_defer(memory->loop, &memory->turn);
}

static void close_store(struct store *store)
{
    struct memory_store *memory = CONTAINER_OF(store, struct memory_store, store);

    memory->closing = true;
    loop_defer(memory->loop, &memory->turn);
}

struct store *memory_store_open(struct loop *loop)
{
    static const struct store_ops ops = {.submit = submit, .close = close_store};
    struct memory_store *memory = mem_alloc(sizeof(*memory));

    memory->store = (struct store){.ops = &ops, .address = "self"};
    memory->loop = loop;
    memory->turn = (struct deferred){.run = take_turn, .context = memory};
    memory->sweeper = timer_new(loop, sweep, memory);
    timer_repeat(memory->sweeper, SWEEP_MS);
    return &memory->store;
}
