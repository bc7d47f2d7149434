/* The caller's half of a Redis queue. Requests go out on one connection, and are kept until Redis confirms
 * them. The other connection follows a reply stream that is this client's alone, and so can be read from its
 * start and trimmed at will. */
#include "base/log.h"
#include "base/random.h"
#include "queues/redis/follower.h"
#include "queues/redis/open.h"

#include <utlist.h>

enum {
    PATIENCE_MS = 5000,
    LONGEST_BACKOFF_MS = 500,
    GIVE_UP_SECONDS = 30,
    CLOSE_PATIENCE_MS = 2000,
    WINDOW_BYTES = 256 * 1024, /* of requests sent and not confirmed */
};

/* Adds a request once, however often it is sent. The receipt is the highest number that was added. It speaks
 * for the lower numbers too, because a request is not let past the unconfirmed one before it.
 * Keys: requests, receipt. Arguments: its number, that one's or 0, job_id, reply_to, envelope. */
static const char *const add_script =
    "local last = tonumber(redis.call('GET', KEYS[2]) or 0)\n"
    "if tonumber(ARGV[1]) <= last then return 0 end\n"
    "if tonumber(ARGV[2]) > last then return redis.error_reply('TRYAGAIN an earlier request is missing') "
    "end\n"
    "redis.call('XADD', KEYS[1], '*', 'job_id', ARGV[3], 'reply_to', ARGV[4], 'envelope', ARGV[5])\n"
    "redis.call('SET', KEYS[2], ARGV[1], 'EX', '86400')\n"
    "return 1\n";

struct request {
    struct request *prev, *next;
    int64_t number;
    size_t job_id_size;
    size_t size;
    bool in_doubt; /* it was sent, and the connection was lost before the answer */
    char bytes[];  /* the job id, then the envelope */
};

struct redis_client {
    struct client client;
    const struct queue_config *config;
    char *reply_stream;
    char *receipt;
    struct redis *writer;
    struct follower replies;
    bool ready, failed, closing;
    struct timer *deadline; /* of an outage, or of closing */
    struct error cause;     /* of the outage */

    int64_t request_count;
    struct request *unsent;
    struct request *sent;
    size_t sent_bytes;
    struct request *refused; /* while there are any, no more is sent on this connection */
};

static void fail(struct redis_client *client, const struct error *cause)
{
    struct error err = *cause;

    if (client->failed || client->closing)
        return;
    client->failed = true;
    error_wrap(&err, "%s", client->config->name);
    client->client.events->failed(client->client.context, &err);
}

static size_t weight_of(const struct request *request)
{
    return sizeof(*request) + request->size;
}

static redis_callback on_added;

static void send_requests(struct redis_client *client)
{
    struct redis *writer = client->writer;

    if (client->refused || client->failed || !redis_is_up(writer))
        return;
    while (client->unsent && client->sent_bytes < WINDOW_BYTES) {
        struct request *request = client->unsent;
        struct slice bytes = {request->bytes, request->size};
        int64_t follows = client->sent ? client->sent->prev->number : 0;

        DL_DELETE(client->unsent, request);
        DL_APPEND(client->sent, request);
        client->sent_bytes += weight_of(request);
        redis_eval(writer, 0, 2, 7, on_added, client);
        redis_add_text(writer, client->config->requests);
        redis_add_text(writer, client->receipt);
        redis_add_number(writer, request->number);
        redis_add_number(writer, follows);
        redis_add(writer, slice_head(bytes, request->job_id_size));
        redis_add_text(writer, client->reply_stream);
        redis_add(writer, slice_after(bytes, request->job_id_size));
    }
}

static void remove_reply_stream(struct redis_client *client);

static void on_added(void *context, redisReply *reply)
{
    struct redis_client *client = context;
    struct request *request = client->sent;
    struct error err;

    DL_DELETE(client->sent, request);
    client->sent_bytes -= weight_of(request);
    if (redis_check(reply, &err)) {
        free(request);
        if (timer_is_set(client->deadline) && !client->closing && redis_is_up(client->replies.redis))
            timer_start(client->deadline, GIVE_UP_SECONDS * 1000); /* slow, but not stuck */
    } else {
        if (!client->refused)
            client->cause = err;
        DL_APPEND(client->refused, request);
    }

    /* Hanging up with answers outstanding would leave those requests in doubt. */
    if (client->refused && !client->sent)
        redis_drop(client->writer, &client->cause);
    send_requests(client);
    if (client->closing)
        remove_reply_stream(client);
}

static void send_request(struct client *base, struct slice job_id, struct slice envelope)
{
    struct redis_client *client = CONTAINER_OF(base, struct redis_client, client);
    struct request *request = mem_resize(NULL, sizeof(*request) + job_id.size + envelope.size, 1);

    *request = (struct request){
        .number = ++client->request_count, .job_id_size = job_id.size, .size = job_id.size + envelope.size};
    if (job_id.size > 0)
        memcpy(request->bytes, job_id.data, job_id.size);
    if (envelope.size > 0)
        memcpy(request->bytes + job_id.size, envelope.data, envelope.size);
    DL_APPEND(client->unsent, request);
    send_requests(client);
}

static bool is_up(const struct client *base)
{
    const struct redis_client *client = CONTAINER_OF(base, struct redis_client, client);

    return !client->refused && redis_is_up(client->writer) && redis_is_up(client->replies.redis);
}

static bool recall(struct client *base, struct slice job_id)
{
    struct redis_client *client = CONTAINER_OF(base, struct redis_client, client);
    struct request *request;

    DL_FOREACH(client->unsent, request)
        if (slice_equal((struct slice){request->bytes, request->job_id_size}, job_id))
            break;
    if (!request || request->in_doubt)
        return false;
    DL_DELETE(client->unsent, request);
    free(request);
    return true;
}

static bool is_final(const redisReply *fields)
{
    return redis_field(fields, SLICE("pending")).size == 0 && redis_field(fields, SLICE("repeat")).size == 0;
}

static void on_entry(struct follower *replies, const redisReply *fields)
{
    struct redis_client *client = CONTAINER_OF(replies, struct redis_client, replies);
    struct slice result = redis_field(fields, SLICE("result"));
    struct slice event = redis_field(fields, SLICE("event"));
    struct slice job_id = redis_field(fields, SLICE("job_id"));

    if (event.size > 0)
        client_tell_output(&client->client, job_id, event);
    else if (result.size > 0 && is_final(fields))
        client->client.events->reply(client->client.context, job_id, result);
}

static void announce_ready(struct redis_client *client)
{
    if (client->ready || client->failed || client->closing)
        return;
    if (redis_is_up(client->replies.redis) && redis_is_up(client->writer)) {
        client->ready = true;
        client->client.events->ready(client->client.context);
    }
}

static void on_reader_up(void *context)
{
    follower_resume(&((struct redis_client *)context)->replies);
    announce_ready(context);
}

static void on_writer_up(void *context)
{
    struct redis_client *client = context;

    send_requests(client);
    announce_ready(client);
}

static void on_down(void *context, const struct error *cause)
{
    struct redis_client *client = context;

    if (client->closing) {
        timer_start(client->deadline, 0);
    } else if (!client->ready || cause->kind != ERROR_UNAVAILABLE) {
        fail(client, cause);
    } else {
        client->cause = *cause;
        if (timer_is_set(client->deadline) || client->failed)
            return;
        log_warning("%s: waiting for Redis: %s", client->config->name, cause->message);
        timer_start(client->deadline, GIVE_UP_SECONDS * 1000);
    }
}

static void on_writer_down(void *context, const struct error *cause)
{
    struct redis_client *client = context;
    struct request *request;

    DL_FOREACH(client->sent, request)
        request->in_doubt = true;
    DL_CONCAT(client->sent, client->unsent);
    DL_CONCAT(client->refused, client->sent);
    client->unsent = client->refused;
    client->sent = client->refused = NULL;
    client->sent_bytes = 0;
    on_down(client, cause);
}

static void on_recovered(void *context)
{
    struct redis_client *client = context;

    if (!client->closing && !redis_is_troubled(client->replies.redis) && !redis_is_troubled(client->writer))
        timer_stop(client->deadline);
}

static void free_requests(struct request *requests)
{
    struct request *request, *next;

    DL_FOREACH_SAFE(requests, request, next)
        free(request);
}

static void destroy(struct redis_client *client)
{
    struct client base = client->client;

    redis_close(client->replies.redis);
    redis_close(client->writer);
    timer_free(client->deadline);
    free_requests(client->unsent);
    free_requests(client->sent);
    free_requests(client->refused);
    free(client->receipt);
    free(client->reply_stream);
    free(client);
    base.events->closed(base.context);
}

static void on_deadline(void *context)
{
    struct redis_client *client = context;

    if (client->closing) {
        destroy(client);
        return;
    }
    error_wrap(&client->cause, "gave up after %d s", GIVE_UP_SECONDS);
    fail(client, &client->cause);
}

static void on_removed(void *context, redisReply *reply UNUSED)
{
    destroy(context);
}

/* Does nothing until the last request is confirmed. */
static void remove_reply_stream(struct redis_client *client)
{
    if (client->sent || !redis_is_up(client->writer))
        return;
    redis_command(client->writer, "DEL", 2, on_removed, client);
    redis_add_text(client->writer, client->receipt);
    redis_add_text(client->writer, client->reply_stream);
}

static void close_client(struct client *base)
{
    struct redis_client *client = CONTAINER_OF(base, struct redis_client, client);

    if (client->closing)
        return;
    client->closing = true;
    redis_close(client->replies.redis);
    client->replies.redis = NULL;
    timer_start(client->deadline, redis_is_up(client->writer) ? CLOSE_PATIENCE_MS : 0);
    remove_reply_stream(client);
}

struct client *redis_client_open(struct net *net, const struct queue_config *config, struct error *err UNUSED)
{
    static const struct client_ops ops = {
        .send = send_request, .close = close_client, .is_up = is_up, .recall = recall};
    static const struct redis_events reader_events = {on_reader_up, on_down, on_recovered};
    static const struct redis_events writer_events = {on_writer_up, on_writer_down, on_recovered};
    struct redis_options options = {
        .address = &config->redis,
        .patience_ms = PATIENCE_MS,
        .longest_backoff_ms = LONGEST_BACKOFF_MS,
    };
    struct redis_client *client = mem_alloc(sizeof(*client));

    client->client.ops = &ops;
    client->config = config;
    client->reply_stream = random_name(config->replies, ':');
    client->receipt = mem_format("%s:receipt", client->reply_stream);
    client->replies = (struct follower){.stream = client->reply_stream, .entry = on_entry};
    client->deadline = timer_new(net_loop(net), on_deadline, client);
    client->replies.redis = redis_open(net, &options, &reader_events, client);
    options.scripts = &add_script;
    options.script_count = 1;
    client->writer = redis_open(net, &options, &writer_events, client);
    return &client->client;
}
