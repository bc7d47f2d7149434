/* Which sandbox runs which call. A policy is immutable and counted, so a job keeps the one it was routed by.
 */
#pragma once

#include "config/spec.h"
#include "wire/builtin.h"
#include "wire/envelope.h"

struct policy;

enum {
    ATTEMPTS_WHEN_HARMLESS = 3 /* the default `max_attempts` of a call that may safely run again */
};

/* A rule, or an entry of `policy.executors`. */
struct rule {
    char *key;
    size_t index; /* for policy_rule() */
    struct spec *spec;
    struct spec *session_spec; /* the same options, for a session that this rule opens */
    double timeout_seconds;    /* the default and the cap; 0 for none */
    int64_t max_attempts;
    int64_t session_attempts; /* the same, for a call in a session */
    int64_t concurrency;      /* 0 for no limit of its own */
    struct strlist imports;
    struct strlist allow_executors;
    char *webhook;    /* its `webhook_callback_url`, or NULL */
    bool is_executor; /* an entry of `policy.executors` */
};

/* How a rule's key matched a call, in order of precedence. */
enum tier {
    TIER_NONE,
    TIER_NAME,
    TIER_TOOLKIT,
    TIER_NAME_PATTERN,
    TIER_TOOLKIT_PATTERN,
    TIER_CATCH_ALL,
};

/* The rules are the policy's. `tool` is owned. */
struct route {
    char *tool;                /* the tool's name, or its import path if it has none */
    const struct rule *rule;   /* the one that matched */
    const struct rule *target; /* whose settings apply: `rule`, or the executor that the envelope asked for */
    enum builtin builtin;
    enum tier tier;
};

/* Fails with ERROR_NO_RULE or ERROR_FORBIDDEN, with `tool` set and `rule` too if one matched. Call
 * route_free() either way. */
bool policy_route(const struct policy *policy, const struct envelope *envelope, struct route *route,
                  struct error *err);
void route_free(struct route *route);

/* `subject` is the name that the key matched, valid during the call. Return false to stop. */
typedef bool match_visitor(void *context, const struct rule *rule, enum tier tier, const char *subject);

/* Visits every way in which a rule matches the envelope, the winner first. */
void policy_visit_matches(const struct policy *policy, const struct envelope *envelope, match_visitor *visit,
                          void *context);

/* The key of a rule that keeps nameless calls from falling to `*`, since it might be meant for them; or NULL.
 */
const char *policy_unaliased_key(const struct policy *policy);

/* Appends the rule's effective settings as a JSON object, without secrets. */
void rule_describe(const struct rule *rule, struct buf *out);

/* The rules in written order, then the named executors. */
size_t policy_rule_count(const struct policy *policy);
const struct rule *policy_rule(const struct policy *policy, size_t index);

/* A policy whose one rule, `*`, gives each call one attempt in that sandbox. */
struct policy *policy_of_spec(struct spec *spec);

struct policy *policy_ref(struct policy *policy);
void policy_unref(struct policy *policy);
