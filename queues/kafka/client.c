/* The caller's side. Replies come on a topic of the client's own, which it makes and later deletes. */
#include "queues/kafka/handle.h"
#include "queues/kafka/open.h"
#include "queues/kafka/topics.h"
#include "wire/result.h"

enum {
    /* Requests go to a partition in runs: long enough to share a trip, short enough to reach every worker. */
    RUN_LENGTH = 16,

    /* Each takes up to a second. A broker that is only slow gets more than one that cannot be reached. */
    TRIES_IN_OUTAGE = 3,
    TRIES = 15,
};

struct kafka_client {
    struct client client;
    struct loop *loop;
    const struct queue_config *config;
    struct kafka *producer;
    struct kafka *consumer;
    size_t open_handles;
    char *reply_topic;
    rd_kafka_topic_t *listening;
    uint64_t sent;

    struct error setup_failure; /* the other thread's, while `setting_up` */
    int setup_tries;
    bool setting_up;
    bool asked_for_topic; /* so it may be there, even if no answer came */
    bool made_topic;
    bool closing;

    /* What send() has to tell, kept out of its caller's stack */
    struct strlist oversize; /* job ids */
    struct error failure;
    bool told_failure;
    struct deferred tell;
};

static void on_failed(void *context, const struct error *err)
{
    struct kafka_client *client = context;

    if (!client->failure.kind)
        client->failure = *err;
    if (!client->closing)
        loop_defer(client->loop, &client->tell);
}

static void refuse_oversize(struct kafka_client *client, struct slice job_id)
{
    AUTO_BUF struct buf result = {0};
    struct error err;

    error_set(&err, ERROR_TOO_LARGE,
              "the envelope is too large for the topic `%s`: raise its `max.message.bytes`",
              client->config->requests);
    result_write(&result, &(struct result){.failure = &err, .facts.job_id = job_id});
    client->client.events->reply(client->client.context, job_id, buf_slice(&result));
}

static void tell(void *context)
{
    struct kafka_client *client = context;
    AUTO_STRLIST struct strlist oversize = client->oversize;

    client->oversize = (struct strlist){0};
    for (size_t i = 0; i < oversize.count && !client->closing; i++)
        refuse_oversize(client, slice_of(oversize.items[i]));
    if (client->failure.kind && !client->told_failure && !client->closing) {
        client->told_failure = true;
        client->client.events->failed(client->client.context, &client->failure);
    }
}

static void on_unsent(struct kafka_client *client, struct slice job_id, rd_kafka_resp_err_t code,
                      size_t batch_count)
{
    struct error err;

    if (kafka_is_too_large(code) && batch_count == 1) {
        strlist_adopt(&client->oversize, mem_format("%.*s", SLICE_ARG(job_id)));
        loop_defer(client->loop, &client->tell);
        return;
    }
    error_set(&err, ERROR_SYSTEM, "%s: cannot write to `%s`: %s", client->config->name,
              client->config->requests,
              kafka_is_too_large(code) ? "its `max.message.bytes` is too small for a batch: raise that, or "
                                         "lower `batch.size` in `properties`"
                                       : rd_kafka_err2str(code));
    on_failed(client, &err);
}

static void send_request(struct client *base, struct slice job_id, struct slice envelope)
{
    struct kafka_client *client = CONTAINER_OF(base, struct kafka_client, client);
    AUTO_BUF struct buf key = {0};

    buf_append_text(&key, client->reply_topic);
    buf_append_byte(&key, ':');
    buf_append_number(&key, (int64_t)(client->sent++ / RUN_LENGTH));

    rd_kafka_resp_err_t code =
        rd_kafka_producev(client->producer->rk, RD_KAFKA_V_TOPIC(client->config->requests),
                          RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(key.data, key.size),
                          RD_KAFKA_V_VALUE((void *)envelope.data, envelope.size),
                          RD_KAFKA_V_HEADER("job_id", job_id.data, (ssize_t)job_id.size),
                          RD_KAFKA_V_HEADER("reply_to", client->reply_topic, -1), RD_KAFKA_V_END);

    if (code)
        on_unsent(client, job_id, code, 1);
}

static void on_report(struct kafka_client *client, const rd_kafka_message_t *report, size_t batch_count)
{
    if (report->err)
        on_unsent(client, kafka_header(report, "job_id"), report->err, batch_count);
    else if (!kafka_is_stored(report))
        send_request(&client->client, kafka_header(report, "job_id"),
                     (struct slice){report->payload, report->len});
}

static void pass_on(const struct client *client, const rd_kafka_message_t *reply)
{
    struct slice job_id = kafka_header(reply, "job_id");
    struct slice value = {reply->payload, reply->len};

    if (kafka_header(reply, "event").size > 0)
        client_tell_output(client, job_id, value);
    else if (kafka_header(reply, "pending").size == 0)
        client->events->reply(client->context, job_id, value);
}

static void on_event(void *context, rd_kafka_event_t *event)
{
    struct kafka_client *client = context;
    size_t count = rd_kafka_event_message_count(event);

    for (const rd_kafka_message_t *message;
         !client->closing && (message = rd_kafka_event_message_next(event));) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR)
            on_report(client, message, count);
        else if (!message->err)
            pass_on(&client->client, message);
    }
}

static void on_handle_closed(void *context)
{
    struct kafka_client *client = context;

    if (--client->open_handles > 0)
        return;
    if (client->client.events)
        client->client.events->closed(client->client.context);
    strlist_free(&client->oversize);
    free(client->reply_topic);
    free(client);
}

static void clean_up(void *argument)
{
    struct kafka_client *client = argument;

    if (client->listening) {
        rd_kafka_consume_stop(client->listening, 0);
        rd_kafka_topic_destroy(client->listening);
    }
    if (client->asked_for_topic)
        topic_delete(client->producer->rk, client->reply_topic);
}

static void on_cleaned_up(void *argument)
{
    struct kafka_client *client = argument;

    kafka_close(client->consumer, on_handle_closed);
    kafka_close(client->producer, on_handle_closed);
}

static void close_client(struct client *base)
{
    struct kafka_client *client = CONTAINER_OF(base, struct kafka_client, client);

    client->closing = true;
    loop_cancel(client->loop, &client->tell);
    if (!client->setting_up)
        kafka_offload(client->producer, clean_up, on_cleaned_up, client);
}

static void make_topics(void *argument)
{
    struct kafka_client *client = argument;
    const struct queue_config *config = client->config;
    struct error *err = &client->setup_failure;
    bool reached = topic_ensure(client->producer->rk, config->requests, (int)config->partitions, err);

    client->asked_for_topic |= reached;
    client->made_topic = reached && topic_ensure(client->producer->rk, client->reply_topic, 1, err);
}

static bool is_worth_another_try(const struct kafka_client *client)
{
    return !client->made_topic && client->setup_failure.kind == ERROR_UNAVAILABLE &&
           client->setup_tries < (client->producer->outage.kind ? TRIES_IN_OUTAGE : TRIES);
}

static bool listen_for_replies(struct kafka_client *client, struct error *err)
{
    if (!client->made_topic) {
        const struct error *outage = &client->producer->outage;

        *err =
            client->setup_failure.kind == ERROR_UNAVAILABLE && outage->kind ? *outage : client->setup_failure;
        return false;
    }
    client->consumer->vital_topic = client->reply_topic;
    client->listening = rd_kafka_topic_new(client->consumer->rk, client->reply_topic, NULL);
    return (client->listening &&
            rd_kafka_consume_start_queue(client->listening, 0, 0, client->consumer->inbox) == 0) ||
           error_set(err, ERROR_SYSTEM, "cannot read `%s`: %s", client->reply_topic,
                     rd_kafka_err2str(rd_kafka_last_error()));
}

static void on_topics_made(void *argument);

static void set_up(struct kafka_client *client)
{
    client->setting_up = true;
    client->setup_tries++;
    kafka_offload(client->producer, make_topics, on_topics_made, client);
}

static void on_topics_made(void *argument)
{
    struct kafka_client *client = argument;
    struct error err;

    client->setting_up = false;
    if (client->closing) {
        close_client(&client->client);
    } else if (is_worth_another_try(client)) {
        set_up(client);
    } else if (listen_for_replies(client, &err)) {
        client->producer->was_reached = client->consumer->was_reached = true;
        client->client.events->ready(client->client.context);
    } else {
        error_wrap(&err, "%s", client->config->name);
        on_failed(client, &err);
    }
}

static bool open_handles(struct kafka_client *client, struct error *err)
{
    static const struct kafka_events events = {.event = on_event, .failed = on_failed};
    static const struct kafka_setting producing[] = {{"message.timeout.ms", "60000"}, {0}};
    static const struct kafka_setting consuming[] = {{0}};

    client->producer =
        kafka_open(client->loop, RD_KAFKA_PRODUCER, client->config, producing, &events, client, err);
    if (client->producer)
        client->consumer =
            kafka_open(client->loop, RD_KAFKA_CONSUMER, client->config, consuming, &events, client, err);
    client->open_handles = 2;
    return client->consumer;
}

struct client *kafka_client_open(struct net *net, const struct queue_config *config, struct error *err)
{
    static const struct client_ops ops = {.send = send_request, .close = close_client};
    struct kafka_client *client = mem_alloc(sizeof(*client));

    client->client.ops = &ops;
    client->loop = net_loop(net);
    client->config = config;
    client->tell = (struct deferred){.run = tell, .context = client};
    client->reply_topic = topic_temporary_name(config->replies);
    if (open_handles(client, err)) {
        set_up(client);
        return &client->client;
    }
    client->open_handles = 1;
    if (client->producer)
        kafka_close(client->producer, on_handle_closed);
    else
        on_handle_closed(client);
    return NULL;
}
