/* The configuration file, checked and with every default filled in. */
#pragma once

#include "config/policy.h"
#include "net/redis.h"

enum broker {
    BROKER_REDIS,
    BROKER_KAFKA,
};

struct queue_config {
    enum broker broker;
    char *name; /* the URL without credentials, for logs and messages */
    char *requests;
    char *replies;
    char *dead;
    char *group;
    int64_t weight;

    struct redis_address redis; /* its strings are the config's */
    double lease_seconds;
    double reply_ttl_seconds;

    char *bootstrap_servers;
    struct strlist properties; /* name=value, for librdkafka */
    int64_t partitions;        /* of the topics that toolq makes */
    double drain_seconds;      /* the worker's, which a rebalance gives to running jobs too */
};

bool config_is_topic_name(struct slice name);

struct config {
    struct queue_config *queues;
    size_t queue_count;
    struct policy *policy;
    int64_t concurrency;
    int64_t max_containers;
    double drain_seconds;
    int64_t max_envelope_bytes;
    int64_t max_result_bytes;
};

/* Reads `path`; if that is NULL, the file that TOOLQ_CONFIG names; and with neither, gives the defaults.
 * Fails with ERROR_INVALID, naming the file and the key. */
struct config *config_load(const char *path, struct error *err);

/* Like config_load(), from the text of a file. */
struct config *config_parse(struct slice text, struct error *err);

/* Appends the effective settings as a JSON object, without secrets. */
void config_describe(const struct config *config, struct buf *out);

/* Accepts NULL. */
void config_free(struct config *config);

static inline void config_free_at(struct config **config)
{
    config_free(*config);
}

#define AUTO_CONFIG CLEANUP(config_free_at)
