#include "queues/kafka/topics.h"

#include "base/buf.h"
#include "base/clock.h"
#include "base/random.h"

#include <string.h>

/* Room for toolq's default limit of 16 MiB, where Kafka's own is 1. */
#define MAX_MESSAGE_BYTES "17825792"

#define TEMPORARY ".tmp"

enum {
    LOOKUP_MS = 1000,
    ADMIN_MS = 5000,
    DELETE_MS = 2000,
    RECHECK_MS = 20,
};

char *topic_temporary_name(const char *replies)
{
    AUTO_FREE char *prefix = mem_format("%s" TEMPORARY, replies);

    return random_name(prefix, '-');
}

bool topic_is_temporary(const char *name, const char *replies)
{
    return slice_starts_with(slice_after(slice_of(name), strlen(replies)), SLICE(TEMPORARY "-"));
}

void topic_introduce(rd_kafka_t *rk, const char *name)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(rk, name, NULL);

    if (topic)
        rd_kafka_topic_destroy(topic);
}

static rd_kafka_resp_err_t describe(rd_kafka_t *rk, const char *name, int *partitions)
{
    rd_kafka_topic_t *topic = rd_kafka_topic_new(rk, name, NULL);
    const struct rd_kafka_metadata *metadata;
    rd_kafka_resp_err_t code =
        topic ? rd_kafka_metadata(rk, 0, topic, &metadata, LOOKUP_MS) : RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION;

    *partitions = code ? -1 : 0;
    if (!code) {
        code = metadata->topic_cnt == 1 ? metadata->topics[0].err : RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
        *partitions = code ? 0 : metadata->topics[0].partition_cnt;
        rd_kafka_metadata_destroy(metadata);
    }
    if (topic)
        rd_kafka_topic_destroy(topic);
    return code;
}

static rd_kafka_resp_err_t look_up(rd_kafka_t *rk, const char *name)
{
    int partitions;

    return describe(rk, name, &partitions);
}

int topic_count_partitions(rd_kafka_t *rk, const char *name)
{
    int partitions;

    describe(rk, name, &partitions);
    return partitions;
}

/* librdkafka's own codes are below the broker's, and are all about reaching it. */
static bool is_passing(rd_kafka_resp_err_t code)
{
    return code < RD_KAFKA_RESP_ERR__END || code == RD_KAFKA_RESP_ERR_LEADER_NOT_AVAILABLE ||
           code == RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT || code == RD_KAFKA_RESP_ERR_NOT_CONTROLLER ||
           code == RD_KAFKA_RESP_ERR_THROTTLING_QUOTA_EXCEEDED ||
           code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
}

static bool refuse(rd_kafka_resp_err_t code, const char *reason, struct error *err)
{
    return error_set(err, is_passing(code) ? ERROR_UNAVAILABLE : ERROR_SYSTEM, "%s",
                     reason ? reason : rd_kafka_err2str(code));
}

static rd_kafka_AdminOptions_t *options_within(rd_kafka_t *rk, rd_kafka_admin_op_t operation, int timeout_ms)
{
    rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(rk, operation);

    rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, NULL, 0);
    rd_kafka_AdminOptions_set_operation_timeout(options, timeout_ms, NULL, 0);
    return options;
}

static bool check_created(rd_kafka_event_t *answer, struct error *err)
{
    size_t count = 0;

    if (rd_kafka_event_error(answer))
        return refuse(rd_kafka_event_error(answer), rd_kafka_event_error_string(answer), err);

    const rd_kafka_topic_result_t **results =
        rd_kafka_CreateTopics_result_topics(rd_kafka_event_CreateTopics_result(answer), &count);
    rd_kafka_resp_err_t code =
        count > 0 ? rd_kafka_topic_result_error(results[0]) : RD_KAFKA_RESP_ERR_NO_ERROR;

    return !code || code == RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS ||
           refuse(code, rd_kafka_topic_result_error_string(results[0]), err);
}

static bool create(rd_kafka_t *rk, const char *name, int partitions, struct error *err)
{
    char reason[256];
    rd_kafka_NewTopic_t *topic = rd_kafka_NewTopic_new(name, partitions, -1, reason, sizeof(reason));

    if (!topic)
        return error_set(err, ERROR_SYSTEM, "%s", reason);

    rd_kafka_AdminOptions_t *options = options_within(rk, RD_KAFKA_ADMIN_OP_CREATETOPICS, ADMIN_MS);
    rd_kafka_queue_t *answers = rd_kafka_queue_new(rk);

    rd_kafka_NewTopic_set_config(topic, "max.message.bytes", MAX_MESSAGE_BYTES);
    rd_kafka_CreateTopics(rk, &topic, 1, options, answers);

    rd_kafka_event_t *answer = rd_kafka_queue_poll(answers, -1);
    bool ok = check_created(answer, err);

    rd_kafka_event_destroy(answer);
    rd_kafka_queue_destroy(answers);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_NewTopic_destroy(topic);
    return ok;
}

static bool is_usable(const char *name, rd_kafka_resp_err_t code, struct error *err)
{
    return !code || refuse(code, NULL, err) || error_wrap(err, "cannot use the topic `%s`", name);
}

bool topic_find(rd_kafka_t *rk, const char *name, struct error *err)
{
    rd_kafka_resp_err_t code = look_up(rk, name);

    if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
        return error_set(err, ERROR_SYSTEM, "there is no such topic");
    return is_usable(name, code, err);
}

bool topic_ensure(rd_kafka_t *rk, const char *name, int partitions, struct error *err)
{
    rd_kafka_resp_err_t code = look_up(rk, name);

    if (code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART) {
        if (!create(rk, name, partitions, err))
            return error_wrap(err, "the topic `%s` is missing, and cannot be made; ask for it to be created",
                              name);
        for (int64_t until_us = clock_now_us() + LOOKUP_MS * US_PER_MS;
             (code = look_up(rk, name)) && clock_now_us() < until_us;)
            nanosleep(&(struct timespec){.tv_nsec = RECHECK_MS * 1000000L}, NULL);
    }
    return is_usable(name, code, err);
}

void topic_delete(rd_kafka_t *rk, const char *name)
{
    rd_kafka_DeleteTopic_t *topic = rd_kafka_DeleteTopic_new(name);
    rd_kafka_AdminOptions_t *options = options_within(rk, RD_KAFKA_ADMIN_OP_DELETETOPICS, DELETE_MS);
    rd_kafka_queue_t *answers = rd_kafka_queue_new(rk);

    rd_kafka_DeleteTopics(rk, &topic, 1, options, answers);
    rd_kafka_event_destroy(rd_kafka_queue_poll(answers, -1));
    rd_kafka_queue_destroy(answers);
    rd_kafka_AdminOptions_destroy(options);
    rd_kafka_DeleteTopic_destroy(topic);
}
