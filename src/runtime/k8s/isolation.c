#include "runtime/k8s/isolation.h"

#include "base/json.h"
#include "runtime/k8s/api.h"

#define OR_ALLOW "; or, to allow a network, set `network_mode` to `cluster`"

static bool are_equal(struct slice a, struct slice b)
{
    AUTO_FREE char *text = json_to_text(b);

    return text && json_string_is(a, text);
}

static bool is_listed(struct slice list, struct slice value)
{
    for (struct json_entry item = json_entries(list); json_next(&item);)
        if (are_equal(item.value, value))
            return true;
    return false;
}

static struct slice label_named(struct slice labels, struct slice name)
{
    AUTO_FREE char *text = json_to_text(name);

    return json_get(labels, text ?: "");
}

static bool meets(struct slice labels, struct slice expression)
{
    struct slice label = label_named(labels, json_get(expression, "key"));
    struct slice test = json_get(expression, "operator");

    if (json_string_is(test, "Exists") || json_string_is(test, "DoesNotExist"))
        return (label.size > 0) == json_string_is(test, "Exists");
    return is_listed(json_get(expression, "values"), label) == json_string_is(test, "In");
}

static bool selects(struct slice selector, struct slice labels)
{
    for (struct json_entry wanted = json_entries(json_get(selector, "matchLabels")); json_next(&wanted);)
        if (!are_equal(label_named(labels, wanted.key), wanted.value))
            return false;
    for (struct json_entry item = json_entries(json_get(selector, "matchExpressions")); json_next(&item);)
        if (!meets(labels, item.value))
            return false;
    return true;
}

/* `type` is as in `policyTypes`, and `direction` names the list of rules. */
static bool check_direction(struct slice policies, struct slice labels, struct slice type,
                            const char *direction, struct error *err)
{
    bool is_selected = false;

    for (struct json_entry policy = json_entries(json_get(policies, "items")); json_next(&policy);) {
        struct slice spec = json_get(policy.value, "spec");
        struct json_entry rule = json_entries(json_get(spec, direction));

        if (!is_listed(json_get(spec, "policyTypes"), type) ||
            !selects(json_get(spec, "podSelector"), labels))
            continue;
        if (json_next(&rule))
            return error_set(err, ERROR_SANDBOX,
                             "the pod should have no network, but the NetworkPolicy %.*s allows it %s: keep "
                             "that policy from selecting toolq.network=none" OR_ALLOW,
                             SLICE_BRIEF(api_field(policy.value, "metadata.name")), direction);
        is_selected = true;
    }
    return is_selected ||
           error_set(err, ERROR_SANDBOX,
                     "the pod should have no network, but no NetworkPolicy denies it %s: apply "
                     "toolq's network-policy.yaml in its namespace" OR_ALLOW,
                     direction);
}

bool isolation_check(struct slice policies, struct slice labels, struct error *err)
{
    return check_direction(policies, labels, SLICE("\"Egress\""), "egress", err) &&
           check_direction(policies, labels, SLICE("\"Ingress\""), "ingress", err);
}
