#include "queues/kafka/handle.h"

#include "base/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    POLL_MS = 100,
    EVENTS_PER_TURN = 4096,
    DESTROY_SECONDS = 2,
    SYSLOG_WARNING = 4,
    SYSLOG_DEBUG = 7,
};

struct task {
    uv_work_t uv;
    struct kafka *kafka;
    loop_callback *work;
    loop_callback *done;
    void *argument;
};

static const struct kafka_setting common_settings[] = {
    {"client.id", "toolq"},
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"reconnect.backoff.max.ms", "1000"},
    {"log.connection.close", "false"},

    /* Topics are made on purpose, with the right settings. */
    {"allow.auto.create.topics", "false"},
    {"topic.metadata.propagation.max.ms", "100"},
    {0},
};

static const struct kafka_setting producer_settings[] = {
    {"enable.idempotence", "true"},
    {"partitioner", "murmur2_random"},
    {"linger.ms", "0"},
    {"queue.buffering.max.messages", "10000000"},

    /* The broker is the judge of size, except that it hangs up on a request of over 100 MiB without saying
     * why. It refuses a batch whole, and small batches make that rare. */
    {"message.max.bytes", "100000000"},
    {"batch.size", "16384"},
    {0},
};

static const struct kafka_setting consumer_settings[] = {
    {"enable.auto.commit", "false"},
    {"enable.auto.offset.store", "false"},
    {"auto.offset.reset", "earliest"},
    {"fetch.wait.max.ms", "100"},
    {"fetch.error.backoff.ms", "100"},
    {"receive.message.max.bytes", "1000000000"},
    {0},
};

void kafka_complain(struct kafka *kafka, const char *format, ...)
{
    char message[1024];
    va_list arguments;

    if (!log_limit_allows(&kafka->complaints))
        return;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    log_warning("%s: %s", kafka->config->name, message);
}

bool kafka_is_refusal(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR__AUTHENTICATION || code == RD_KAFKA_RESP_ERR__SSL;
}

static void on_error(struct kafka *kafka, rd_kafka_event_t *event)
{
    rd_kafka_resp_err_t code = rd_kafka_event_error(event);
    bool refused = kafka_is_refusal(code);
    bool denied = kafka->vital_topic && code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;

    if (code == RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN)
        return;
    error_set(&kafka->outage, ERROR_UNAVAILABLE, "%s", rd_kafka_event_error_string(event));
    if (denied)
        error_wrap(&kafka->outage, "cannot read `%s`", kafka->vital_topic);
    if (rd_kafka_event_error_is_fatal(event) || (refused && !kafka->was_reached) || denied) {
        struct error err;

        error_set(&err, ERROR_SYSTEM, "%s: %s", kafka->config->name, kafka->outage.message);
        kafka->events->failed(kafka->context, &err);
    } else {
        kafka_complain(kafka, "%s", kafka->outage.message);
    }
}

static void poll_events(void *context)
{
    struct kafka *kafka = context;
    rd_kafka_event_t *event;
    int budget = EVENTS_PER_TURN;

    while (!kafka->closed && budget-- > 0 && (event = rd_kafka_queue_poll(kafka->inbox, 0))) {
        if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_ERROR)
            on_error(kafka, event);
        else
            kafka->events->event(kafka->context, event);
        rd_kafka_event_destroy(event);
    }
    if (kafka->closed)
        return;
    if (budget < 0)
        uv_async_send(&kafka->wake);
    if (kafka->events->polled)
        kafka->events->polled(kafka->context);
}

static void on_wake(uv_async_t *wake)
{
    poll_events(CONTAINER_OF(wake, struct kafka, wake));
}

/* This and the next run on librdkafka's threads. */
static void wake_loop(UNUSED rd_kafka_t *rk, void *kafka)
{
    uv_async_send(&((struct kafka *)kafka)->wake);
}

/* Failures come as events too, and each handle is given the other kind's properties as well as its own. */
static void write_log(UNUSED const rd_kafka_t *rk, int level, const char *facility, const char *text)
{
    if (level == SYSLOG_DEBUG)
        log_info("librdkafka: %s: %s", facility, text);
    else if (level == SYSLOG_WARNING && strcmp(facility, "CONFWARN") != 0)
        log_warning("librdkafka: %s", text);
    else
        log_debug("librdkafka: %s: %s", facility, text);
}

void kafka_watch(struct kafka *kafka, rd_kafka_queue_t *queue)
{
    rd_kafka_queue_cb_event_enable(queue, wake_loop, kafka);
}

static bool set(rd_kafka_conf_t *conf, const char *name, const char *value, struct error *err)
{
    char reason[512];

    return rd_kafka_conf_set(conf, name, value, reason, sizeof(reason)) == RD_KAFKA_CONF_OK ||
           error_set(err, ERROR_INVALID, "%s", reason);
}

static bool set_all(rd_kafka_conf_t *conf, const struct kafka_setting *settings, struct error *err)
{
    while (settings->name && set(conf, settings->name, settings->value, err))
        settings++;
    return !settings->name;
}

static bool configure(rd_kafka_conf_t *conf, rd_kafka_type_t type, const struct queue_config *config,
                      const struct kafka_setting *settings, struct error *err)
{
    rd_kafka_conf_set_log_cb(conf, write_log);
    if (!set(conf, "bootstrap.servers", config->bootstrap_servers, err) ||
        !set_all(conf, common_settings, err) ||
        !set_all(conf, type == RD_KAFKA_PRODUCER ? producer_settings : consumer_settings, err) ||
        !set_all(conf, settings, err))
        return false;
    for (size_t i = 0; i < config->properties.count; i++) {
        AUTO_FREE char *name = mem_strdup(config->properties.items[i]);
        char *value = name;

        strsep(&value, "=");
        if (!set(conf, name, value, err))
            return false;
    }
    return true;
}

rd_kafka_t *kafka_make(rd_kafka_type_t type, const struct queue_config *config,
                       const struct kafka_setting *settings, int events, struct error *err)
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    char reason[512];

    rd_kafka_conf_set_events(conf, events);
    if (configure(conf, type, config, settings, err)) {
        rd_kafka_t *rk = rd_kafka_new(type, conf, reason, sizeof(reason));

        if (rk)
            return rk;
        error_set(err, ERROR_INVALID, "%s", reason);
    }
    rd_kafka_conf_destroy(conf);
    error_wrap(err, "the `properties` of %s", config->name);
    return NULL;
}

struct kafka *kafka_open(struct loop *loop, rd_kafka_type_t type, const struct queue_config *config,
                         const struct kafka_setting *settings, const struct kafka_events *events,
                         void *context, struct error *err)
{
    int news = type == RD_KAFKA_PRODUCER ? RD_KAFKA_EVENT_DR : RD_KAFKA_EVENT_REBALANCE;
    rd_kafka_t *rk = kafka_make(type, config, settings, RD_KAFKA_EVENT_ERROR | news, err);

    if (!rk)
        return NULL;

    struct kafka *kafka = mem_alloc(sizeof(*kafka));
    bool in_group = rd_kafka_poll_set_consumer(rk) == RD_KAFKA_RESP_ERR_NO_ERROR;

    kafka->rk = rk;
    kafka->inbox = in_group ? rd_kafka_queue_get_consumer(rk) : rd_kafka_queue_get_main(rk);
    kafka->config = config;
    kafka->loop = loop;
    kafka->events = events;
    kafka->context = context;
    uv_async_init(loop_uv(loop), &kafka->wake, on_wake);
    kafka_watch(kafka, kafka->inbox);

    /* A consumer that does not poll is put out of its group, however idle it is. */
    kafka->poll = timer_new(loop, poll_events, kafka);
    timer_repeat(kafka->poll, POLL_MS);
    return kafka;
}

struct slice kafka_header(const rd_kafka_message_t *message, const char *name)
{
    rd_kafka_headers_t *headers;
    const void *value;
    size_t size;

    if (rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, name, &value, &size) || !value)
        return SLICE("");
    return (struct slice){value, size};
}

bool kafka_is_stored(const rd_kafka_message_t *report)
{
    return report->offset != RD_KAFKA_OFFSET_INVALID;
}

bool kafka_is_too_large(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE || code == RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE;
}

static void release(uv_handle_t *wake)
{
    struct kafka *kafka = CONTAINER_OF(wake, struct kafka, wake);
    loop_callback *closed = kafka->closed;
    void *context = kafka->context;

    free(kafka);
    closed(context);
}

static void *destroy_handle(void *rk)
{
    rd_kafka_destroy_flags(rk, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    return NULL;
}

/* librdkafka sits out a commit that gets no answer, and may never return once a topic has been deleted under
 * it. Such a handle is left to a thread of its own, which does not keep the process from exiting. */
void kafka_destroy(rd_kafka_t *rk)
{
    struct timespec deadline;
    pthread_t thread;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += DESTROY_SECONDS;
    if (pthread_create(&thread, NULL, destroy_handle, rk) != 0)
        destroy_handle(rk);
    else if (pthread_timedjoin_np(thread, NULL, &deadline) != 0)
        pthread_detach(thread);
}

static void destroy(void *argument)
{
    struct kafka *kafka = argument;

    if (rd_kafka_type(kafka->rk) == RD_KAFKA_PRODUCER)
        rd_kafka_purge(kafka->rk, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
    rd_kafka_queue_cb_event_enable(kafka->inbox, NULL, NULL);
    rd_kafka_queue_destroy(kafka->inbox);
    kafka_destroy(kafka->rk);
}

static void on_destroyed(void *argument)
{
    struct kafka *kafka = argument;

    kafka->rk = NULL;
    uv_close((uv_handle_t *)&kafka->wake, release);
}

static void destroy_if_idle(struct kafka *kafka)
{
    if (kafka->closed && kafka->rk && kafka->tasks == 0)
        kafka_offload(kafka, destroy, on_destroyed, kafka);
}

static void run_task(uv_work_t *uv)
{
    struct task *task = CONTAINER_OF(uv, struct task, uv);

    task->work(task->argument);
}

static void end_task(uv_work_t *uv, UNUSED int status)
{
    AUTO_FREE struct task *task = CONTAINER_OF(uv, struct task, uv);

    task->done(task->argument);
    task->kafka->tasks--;
    destroy_if_idle(task->kafka);
}

void kafka_offload(struct kafka *kafka, loop_callback *work, loop_callback *done, void *argument)
{
    struct task *task = mem_alloc(sizeof(*task));

    *task = (struct task){.kafka = kafka, .work = work, .done = done, .argument = argument};
    kafka->tasks++;
    uv_queue_work(loop_uv(kafka->loop), &task->uv, run_task, end_task);
}

void kafka_close(struct kafka *kafka, loop_callback *closed)
{
    kafka->closed = closed;
    timer_free(kafka->poll);
    destroy_if_idle(kafka);
}
