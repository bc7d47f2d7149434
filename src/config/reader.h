/* How the parts of the configuration are read. Private to this folder. */
#pragma once

#include "config/config.h"
#include "config/setting.h"

#define MAX_COUNT 1e6
#define MAX_SECONDS 1e9
#define MAX_MESSAGE_BYTES (512 << 20) /* the longest string that Redis stores */

/* What every rule inherits. */
struct inheritance {
    const struct node *defaults; /* `policy.defaults`, or NULL */
    int64_t max_containers;
    bool for_session; /* read the options as a session takes them */
};

/* `node` may be NULL. */
struct policy *policy_read(const struct node *node, int64_t max_containers, struct error *err);

/* Checks each of `policy.defaults`, whether or not a rule uses it. */
bool spec_check_defaults(const struct node *defaults, struct error *err);

/* `name` is the executor's, and `options` may be NULL. */
struct spec *spec_read(const struct node *name, const struct node *options,
                       const struct inheritance *inherited, struct error *err);
bool spec_has_option(const char *name);

/* Appends the members `name` and `options`. */
void spec_write(const struct spec *spec, enum secrets secrets, struct buf *out);

/* As spec_read(). remote_write() appends members, and remote_free() accepts NULL. */
struct remote *remote_read(const struct node *name, const struct node *options, struct error *err);
bool remote_has_option(const char *name);
void remote_write(const struct remote *remote, enum secrets secrets, struct buf *out);
void remote_free(struct remote *remote);

/* `node` may be NULL. Call queue_config_release() on each of the config's queues, even if this fails. */
bool queue_configs_read(struct config *config, const struct node *node, struct error *err);
void queue_config_describe(const struct queue_config *queue, struct buf *out);

/* Reads `http`, which may be NULL, after the queues and limits. Call http_config_free() even if this fails.
 */
bool http_config_read(struct config *config, const struct node *node, struct error *err);
void http_config_describe(const struct http_config *http, struct buf *out);
void http_config_free(struct http_config *http);

/* For a struct log_config, which needs no release. */
extern const struct setting log_config_table[];

/* `node` may be NULL. Call webhook_config_release() even if this fails. */
bool webhook_config_read(struct webhook_config *webhooks, const struct node *node, struct error *err);
bool webhook_config_check_rules(const struct config *config, struct error *err);
void webhook_config_describe(const struct webhook_config *webhooks, struct buf *out);
void webhook_config_release(struct webhook_config *webhooks);

/* For a config whose queues have been read. `url` may be NULL. Call store_config_release() either way. */
bool store_config_read(struct config *config, const struct node *url, struct error *err);
void store_config_release(struct store_config *store);

/* Checks a queue whose settings have been read, and whose `url` begins with KAFKA_SCHEME, and names it. */
#define KAFKA_SCHEME "kafka://"
bool kafka_config_read(struct queue_config *queue, const struct node *node, struct error *err);

/* Call redis_address_release() even if this fails. */
bool redis_address_read(struct redis_address *address, const struct node *url, struct error *err);
void redis_address_release(struct redis_address *address);

/* The URL without credentials or TLS files, to free(). */
char *redis_address_name(const struct redis_address *address);
