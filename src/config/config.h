/* The configuration file, checked and with every default filled in. */
#pragma once

#include "base/log.h"
#include "config/policy.h"
#include "config/webhooks.h"
#include "net/http_server.h"
#include "net/redis.h"

enum broker {
    BROKER_REDIS,
    BROKER_KAFKA,
    BROKER_HTTP, /* a worker's listener, which only a client can open */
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

    struct endpoint http; /* its strings are the config's */
    char *run_path;
    bool probes; /* a client asks whether the worker is there before it sends, at first and after trouble */
    char *token; /* may be NULL */
};

/* Makes a zeroed `queue` the BROKER_HTTP at an http:// or https:// URL, to which /run is added unless it ends
 * so. `token` may be NULL. Fails with ERROR_INVALID. Call queue_config_release() either way. */
bool queue_config_of_http(struct queue_config *queue, const char *url, const char *token, struct error *err);
void queue_config_release(struct queue_config *queue);

/* Where that worker serves `route`, such as "/status". To free(). */
char *queue_config_path(const struct queue_config *queue, const char *route);

struct http_config {
    struct http_server_settings server;
    bool run;            /* it offers POST /run */
    int64_t max_waiting; /* calls that the worker has no room for yet */
    double wait_seconds;
};

bool config_is_topic_name(struct slice name);

struct store_config {
    const struct redis_address *redis; /* `own_address` or a queue's; NULL if the workers share nothing */
    struct redis_address own_address;
    char *name; /* as for a queue */
    char *prefix;
    double life_seconds; /* how long a silent worker counts as alive */
};

/* Whether `store_url` was given. */
static inline bool store_config_is_own(const struct store_config *store)
{
    return store->redis == &store->own_address;
}

struct log_config {
    enum log_format format;
    enum log_level level;
};

struct config {
    struct queue_config *queues;
    size_t queue_count;
    struct http_config *http; /* NULL if there is no listener */
    struct store_config store;
    char digest_beside_policy[DIGEST_TEXT_SIZE]; /* of all that the file says outside `policy` */
    struct policy *policy;
    struct webhook_config webhooks;
    struct log_config log;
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

/* Puts the workers at an http:// or https:// URL in place of the queues, for a command that sends calls. The
 * token is TOOLQ_TOKEN, or else `http.token`. */
bool config_send_to(struct config *config, const char *url, struct error *err);

/* Appends the effective settings as a JSON object, without secrets. */
void config_describe(const struct config *config, struct buf *out);

/* Accepts NULL. */
void config_free(struct config *config);

static inline void config_free_at(struct config **config)
{
    config_free(*config);
}

#define AUTO_CONFIG CLEANUP(config_free_at)
