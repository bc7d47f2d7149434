/* Reads `policy`, and works out ahead what routing needs. */
#include "config/glob.h"
#include "config/policy_tables.h"
#include "config/reader.h"
#include "config/suggest.h"

#include <utlist.h>

#define DEFAULT_RULES "{\"" BUILTIN_TOOLKIT "\": \"docker\"}"

static const struct setting policy_table[] = {
    {.name = "rules"}, {.name = "defaults"}, {.name = "aliases"}, {.name = "executors"}, {0}};

/* A URL's path or query may hold a token. */
static void write_private_url(const struct setting *setting, const void *field, enum secrets secrets,
                              struct buf *out)
{
    if (secrets == SECRETS_HIDDEN && *(char *const *)field)
        json_quote(out, SLICE(SETTING_HIDDEN));
    else
        setting_write_text(setting, field, secrets, out);
}

static const struct setting_type setting_private_url = {setting_read_text, write_private_url,
                                                        setting_release_text};

#define FIELD(key, kind, field) SETTING(struct rule, key, kind, field)

static const struct setting rule_table[] = {
    {.name = "name"},
    {.name = "options"},
    {FIELD("remote_timeout_seconds", seconds, timeout_seconds), .lowest = 0.001, .highest = MAX_SECONDS,
     .zero_is_unlimited = true},
    {FIELD("max_attempts", integer, max_attempts), .lowest = 1, .highest = 1000},
    {FIELD("concurrency", integer, concurrency), .lowest = 1, .highest = MAX_COUNT,
     .zero_is_unlimited = true},
    {FIELD("imports", list, imports)},
    {FIELD("allow_executors", list, allow_executors)},
    {FIELD("webhook_callback_url", private_url, webhook)},
    {"instance", .unsupported = true}, /* null in a policy that ai-parrot has dumped */
    {0},
};

static bool check_placement(const struct node *object, struct error *err)
{
    NODE_FOREACH(member, object)
        if (spec_has_option(member->key))
            return node_fail(member, err, "belongs inside `options`");
    NODE_FOREACH(option, node_member(object, "options"))
        if (settings_find(rule_table, option->key))
            return node_fail(option, err, "belongs beside `options`, not inside it");
    return true;
}

static enum import_guard choose_guard(const struct node *object, const struct spec *spec)
{
    if (node_member(object, "imports"))
        return IMPORTS_LISTED;
    if (spec->executor == EXECUTOR_LOCAL || spec->container_id || spec->pod.mounts_token ||
        spec->env.count > 0 || spec->volumes.count > 0)
        return IMPORTS_NAMED;
    return IMPORTS_ANY;
}

static bool read_entry(struct entry *entry, const struct node *node, const struct inheritance *inherited,
                       struct error *err)
{
    struct rule *rule = &entry->rule;
    const struct node *object = node->type == JSON_OBJECT ? node : NULL;
    const struct node *name = object ? node_member(object, "name") : node;

    if (!node_expect(node, JSON_STRING | JSON_OBJECT, err) || !check_placement(object, err) ||
        !settings_read(rule_table, object, rule, err))
        return false;
    if (!name)
        return node_fail(node, err, "needs a `name`: `docker`, `k8s`, `local` or `qworker`");
    rule->spec = spec_read(name, node_member(object, "options"), inherited, err);
    if (!rule->spec)
        return false;

    struct inheritance in_session = *inherited;

    in_session.for_session = true;
    rule->session_spec = spec_read(name, node_member(object, "options"), &in_session, err);
    if (!rule->session_spec)
        return false;
    rule->session_attempts = MAX(rule->max_attempts, 1);
    if (rule->max_attempts == 0)
        rule->max_attempts = spec_reaches_outside(rule->spec) ? 1 : ATTEMPTS_WHEN_HARMLESS;
    entry->guard = choose_guard(object, rule->spec);
    return true;
}

/* Adds each member of `object` to the policy's entries, and to `table`, which is one of the policy's. */
static bool read_entries(struct policy *policy, struct entry **table, const struct node *object,
                         const struct inheritance *inherited, struct error *err)
{
    NODE_FOREACH(node, object) {
        size_t length = strlen(node->key);

        if (node->type == JSON_NULL)
            continue;
        if (length == 0 || node->key[0] == ' ' || node->key[length - 1] == ' ')
            return node_fail(node, err, "must have a key that is not empty and has no space around it");

        struct entry *entry = &policy->entries[policy->entry_count];

        entry->rule.key = mem_strdup(node->key);
        entry->rule.index = policy->entry_count++;
        entry->rule.is_executor = table == &policy->executors;
        HASH_ADD_KEYPTR(hh, *table, entry->rule.key, length, entry);
        if (!read_entry(entry, node, inherited, err))
            return false;
    }
    return true;
}

static bool refuse_executor(const struct node *name, const struct node *executors, struct error *err)
{
    struct suggestion suggestion = {.wrong = name->text};

    NODE_FOREACH(executor, executors)
        if (executor->type != JSON_NULL)
            suggestion_offer(&suggestion, executor->key);
    if (suggestion_is_close(&suggestion))
        return node_fail(name, err, "is not in `policy.executors`: did you mean `%s`?", suggestion.nearest);
    return node_fail(name, err, "is not in `policy.executors`: define it there");
}

static bool check_allowed_executors(const struct node *rules, const struct node *executors, struct error *err)
{
    NODE_FOREACH(rule, rules)
        NODE_FOREACH(name, node_member(rule, "allow_executors"))
            if (!node_member(executors, name->text))
                return refuse_executor(name, executors, err);
    NODE_FOREACH(executor, executors) {
        const struct node *allowed = node_member(executor, "allow_executors");

        if (node_count(allowed) > 0)
            return node_fail(allowed, err, "has no effect on a named executor: move it to a rule");
    }
    return true;
}

static bool read_aliases(struct policy *policy, const struct node *aliases, struct error *err)
{
    NODE_FOREACH(node, aliases) {
        if (node->type == JSON_NULL)
            continue;
        if (!is_import_path(node->key) || glob_has_wildcard(node->key) || strchr(node->key, ' '))
            return node_fail(node, err, "must have one import path as its key, like pkg.module:Class");
        if (!node_expect(node, JSON_STRING, err))
            return false;

        struct alias *alias = mem_alloc(sizeof(*alias));

        alias->import_path = mem_strdup(node->key);
        alias->name = mem_strdup(node->text);
        HASH_ADD_KEYPTR(hh, policy->aliases, alias->import_path, strlen(alias->import_path), alias);
    }
    return true;
}

static void account_for(struct policy *policy, const char *key)
{
    struct entry *entry = entry_find(policy->rules, key);

    if (entry)
        entry->is_accounted_for = true;
}

static void index_rules(struct policy *policy)
{
    policy->catch_all = entry_find(policy->rules, CATCH_ALL_KEY);
    account_for(policy, CATCH_ALL_KEY);
    account_for(policy, BUILTIN_TOOLKIT);
    for (const struct alias *alias = policy->aliases; alias; alias = alias->hh.next) {
        account_for(policy, alias->name);
        account_for(policy, class_name_of(alias->import_path));
    }
    for (struct entry *entry = policy->rules; entry; entry = entry->hh.next) {
        const char *key = entry->rule.key;

        if (is_import_path(key) || builtin_named(key) != BUILTIN_NONE)
            entry->is_accounted_for = true;
        if (!entry->is_accounted_for && !policy->unaliased_key)
            policy->unaliased_key = key;
        if (entry != policy->catch_all && glob_has_wildcard(key))
            DL_APPEND2(policy->patterns, entry, prev_pattern, next_pattern);
    }
}

static bool has_a_value(const struct node *object)
{
    NODE_FOREACH(member, object)
        if (member->type != JSON_NULL)
            return true;
    return false;
}

static bool read_policy(struct policy *policy, const struct node *node, int64_t max_containers,
                        struct error *err)
{
    if (!settings_check_keys(policy_table, node, err))
        return false;
    NODE_FOREACH(member, node)
        if (member->type != JSON_NULL && !node_expect(member, JSON_OBJECT, err))
            return false;

    const struct inheritance inherited = {.defaults = node_member(node, "defaults"),
                                          .max_containers = max_containers};
    const struct node *executors = node_member(node, "executors");
    const struct node *rules = node_member(node, "rules");
    AUTO_NODE struct node *default_rules = node_parse(SLICE(DEFAULT_RULES), err);

    if (!has_a_value(rules))
        rules = default_rules;
    policy->entries = mem_alloc((node_count(rules) + node_count(executors)) * sizeof(*policy->entries));
    return spec_check_defaults(inherited.defaults, err) &&
           read_entries(policy, &policy->rules, rules, &inherited, err) &&
           read_entries(policy, &policy->executors, executors, &inherited, err) &&
           check_allowed_executors(rules, executors, err) &&
           read_aliases(policy, node_member(node, "aliases"), err);
}

static struct policy *new_policy(void)
{
    struct policy *policy = mem_alloc(sizeof(*policy));

    policy->verdicts = mem_alloc(sizeof(*policy->verdicts));
    return policy_ref(policy);
}

struct policy *policy_read(const struct node *node, int64_t max_containers, struct error *err)
{
    struct policy *policy = new_policy();

    if (!read_policy(policy, node, max_containers, err)) {
        policy_unref(policy);
        return NULL;
    }
    index_rules(policy);
    return policy;
}

struct policy *policy_of_spec(struct spec *spec)
{
    struct policy *policy = new_policy();

    policy->entries = policy->catch_all = mem_alloc(sizeof(*policy->entries));
    policy->entry_count = 1;
    policy->catch_all->rule = (struct rule){
        .key = mem_strdup(CATCH_ALL_KEY),
        .spec = spec_ref(spec),
        .session_spec = spec_ref(spec),
        .max_attempts = 1,
        .session_attempts = 1,
    };
    return policy;
}

void rule_describe(const struct rule *rule, struct buf *out)
{
    static const char *const guard_names[] = {
        [IMPORTS_ANY] = "any", [IMPORTS_LISTED] = "listed", [IMPORTS_NAMED] = "named"};

    buf_append_byte(out, '{');
    json_put_text(out, "key", rule->key);
    settings_write(rule_table, rule, SECRETS_HIDDEN, out);
    json_put_text(out, "imports_allowed", guard_names[CONTAINER_OF(rule, struct entry, rule)->guard]);
    spec_write(rule->spec, SECRETS_HIDDEN, out);
    buf_append_byte(out, '}');
}

const char *policy_unaliased_key(const struct policy *policy)
{
    return policy->catch_all ? policy->unaliased_key : NULL;
}

size_t policy_rule_count(const struct policy *policy)
{
    return policy->entry_count;
}

const struct rule *policy_rule(const struct policy *policy, size_t index)
{
    return &policy->entries[index].rule;
}

struct policy *policy_ref(struct policy *policy)
{
    policy->references++;
    return policy;
}

static void free_aliases(struct alias *table)
{
    struct alias *alias = table;

    HASH_CLEAR(hh, table);
    for (struct alias *next; alias; alias = next) {
        next = alias->hh.next;
        free(alias->import_path);
        free(alias->name);
        free(alias);
    }
}

void policy_unref(struct policy *policy)
{
    if (!policy || --policy->references > 0)
        return;
    HASH_CLEAR(hh, policy->rules);
    HASH_CLEAR(hh, policy->executors);
    for (size_t i = 0; i < policy->entry_count; i++) {
        struct rule *rule = &policy->entries[i].rule;

        settings_release(rule_table, rule);
        spec_unref(rule->spec);
        spec_unref(rule->session_spec);
        free(rule->key);
    }
    free_aliases(policy->aliases);
    verdicts_clear(policy->verdicts);
    free(policy->verdicts);
    free(policy->entries);
    free(policy);
}
