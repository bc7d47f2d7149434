/* Round trips through Kafka with nothing but librdkafka, on partition 0 of two topics that exist.
 *
 * Usage: kafka_echo serve BROKERS REQUESTS REPLIES
 *        kafka_echo call BROKERS REQUESTS REPLIES WARMUP CALLS ENVELOPE EXPECTED
 * `serve` prints "ready", then sends each new request back as a reply, with no group and no commits.
 * `call` sends one request at a time, to `serve` or to a worker, and each reply must contain EXPECTED. It
 * prints the seconds that the timed calls took, then those of each, one to a line. */

#include <err.h>
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    PATIENCE_MS = 60 * 1000
};

/* Reads one topic, and writes another. */
struct link {
    rd_kafka_topic_t *in;
    rd_kafka_topic_t *out;
    rd_kafka_t *producer;
};

/* What bears on latency is as in queues/kafka/handle.c. */
static const char *const producing[][2] = {
    {"socket.nagle.disable", "true"},
    {"linger.ms", "0"},
    {"enable.idempotence", "true"},
    {"acks", "all"},
    {0},
};
static const char *const consuming[][2] = {
    {"socket.nagle.disable", "true"},
    {"fetch.wait.max.ms", "100"},
    {"enable.auto.commit", "false"},
    {0},
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void set(rd_kafka_conf_t *conf, const char *name, const char *value)
{
    char reason[512];

    if (rd_kafka_conf_set(conf, name, value, reason, sizeof reason) != RD_KAFKA_CONF_OK)
        errx(1, "%s", reason);
}

static rd_kafka_t *open_handle(rd_kafka_type_t type, const char *brokers, const char *const settings[][2])
{
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    char reason[512];

    set(conf, "bootstrap.servers", brokers);
    for (size_t i = 0; settings[i][0]; i++)
        set(conf, settings[i][0], settings[i][1]);

    rd_kafka_t *handle = rd_kafka_new(type, conf, reason, sizeof reason);
    if (!handle)
        errx(1, "%s", reason);
    return handle;
}

/* The end of `in` is looked up before this returns, so nothing that is sent afterwards can be missed. */
static struct link open_link(const char *brokers, const char *in, const char *out)
{
    rd_kafka_t *consumer = open_handle(RD_KAFKA_CONSUMER, brokers, consuming);
    rd_kafka_t *producer = open_handle(RD_KAFKA_PRODUCER, brokers, producing);
    struct link link = {rd_kafka_topic_new(consumer, in, NULL), rd_kafka_topic_new(producer, out, NULL),
                        producer};
    int64_t start, end;

    if (!link.in || !link.out ||
        rd_kafka_query_watermark_offsets(consumer, in, 0, &start, &end, PATIENCE_MS) ||
        rd_kafka_consume_start(link.in, 0, end) < 0)
        errx(1, "cannot read %s and write %s", in, out);
    return link;
}

static void send_message(const struct link *link, const void *job_id, size_t job_id_size, const void *value,
                         size_t value_size)
{
    rd_kafka_resp_err_t code =
        rd_kafka_producev(link->producer, RD_KAFKA_V_RKT(link->out), RD_KAFKA_V_PARTITION(0),
                          RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(job_id, job_id_size),
                          RD_KAFKA_V_HEADER("job_id", job_id, (ssize_t)job_id_size),
                          RD_KAFKA_V_VALUE((void *)value, value_size), RD_KAFKA_V_END);

    if (code)
        errx(1, "cannot send: %s", rd_kafka_err2str(code));
}

static rd_kafka_message_t *receive(const struct link *link)
{
    rd_kafka_message_t *message = rd_kafka_consume(link->in, 0, PATIENCE_MS);

    if (!message || message->err)
        errx(1, "cannot receive: %s", message ? rd_kafka_message_errstr(message) : "nothing came");
    return message;
}

static _Noreturn void serve(struct link link)
{
    puts("ready");
    fflush(stdout);
    for (;;) {
        rd_kafka_message_t *request = receive(&link);

        send_message(&link, request->key, request->key_len, request->payload, request->len);
        rd_kafka_message_destroy(request);
    }
}

/* Returns the seconds that it took. */
static double call(const struct link *link, long number, const char *envelope, const char *expected)
{
    char job_id[32];
    size_t size = (size_t)snprintf(job_id, sizeof job_id, "%ld", number);
    double start = now();

    send_message(link, job_id, size, envelope, strlen(envelope));

    rd_kafka_message_t *reply = receive(link);
    double seconds = now() - start;

    if (reply->key_len != size || memcmp(reply->key, job_id, size) != 0 ||
        !memmem(reply->payload, reply->len, expected, strlen(expected)))
        errx(1, "call %s got a wrong reply: %.*s", job_id, (int)reply->len, (const char *)reply->payload);
    rd_kafka_message_destroy(reply);
    return seconds;
}

static void time_calls(struct link link, long warmup, long calls, const char *envelope, const char *expected)
{
    double *seconds = calloc((size_t)calls, sizeof *seconds);

    if (!seconds)
        err(1, "calloc");
    for (long i = 0; i < warmup; i++)
        call(&link, i, envelope, expected);

    double start = now();
    for (long i = 0; i < calls; i++)
        seconds[i] = call(&link, warmup + i, envelope, expected);

    printf("%.9f\n", now() - start);
    for (long i = 0; i < calls; i++)
        printf("%.9f\n", seconds[i]);
    free(seconds);
}

int main(int argc, char **argv)
{
    if (argc == 5 && strcmp(argv[1], "serve") == 0)
        serve(open_link(argv[2], argv[3], argv[4]));
    if (argc != 9 || strcmp(argv[1], "call") != 0)
        errx(2, "usage: kafka_echo serve|call BROKERS REQUESTS REPLIES [WARMUP CALLS ENVELOPE EXPECTED]");
    time_calls(open_link(argv[2], argv[4], argv[3]), strtol(argv[5], NULL, 10), strtol(argv[6], NULL, 10),
               argv[7], argv[8]);
    return 0;
}
