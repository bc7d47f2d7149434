/* Finds the rule for a call. This is on the path of every call. */
#include "base/json.h"
#include "config/glob.h"
#include "config/policy_tables.h"

#include <ctype.h>

#define AGENT_TOOL_PATH "parrot.tools.agent:AgentTool"

/* The names that a call goes by. Any may be NULL. */
struct identity {
    char *name; /* owned */
    const char *import_path;
    const char *class_name;
    const char *prefix;
    const struct alias *alias;
    enum builtin builtin;
    bool is_toolkit;
};

static char *agent_name(const struct envelope *envelope)
{
    if (strcmp(envelope->import_path, AGENT_TOOL_PATH) != 0)
        return NULL;

    char *name = json_to_text(json_get(envelope->init_kwargs, "tool_name"));

    if (name && *name && strlen(name) <= ENVELOPE_MAX_NAME_BYTES)
        return name;
    free(name);
    return NULL;
}

static char *aliased_name(const char *alias, const char *method)
{
    size_t length = strlen(alias);

    if (!method)
        return length > 0 ? mem_strdup(alias) : NULL;
    if (length == 0 || (strncmp(method, alias, length) == 0 && method[length] == '_'))
        return mem_strdup(method);
    return mem_format("%s_%s", alias, method);
}

static struct identity identify(const struct policy *policy, const struct envelope *envelope)
{
    struct identity call = {.import_path = envelope->import_path};

    if (!call.import_path) {
        call.name = mem_strdup(envelope->tool);
        call.builtin = builtin_named(call.name);
        call.prefix = call.builtin != BUILTIN_NONE ? BUILTIN_TOOLKIT : NULL;
        return call;
    }
    HASH_FIND_STR(policy->aliases, call.import_path, call.alias);
    call.class_name = class_name_of(call.import_path);
    call.is_toolkit = envelope->method_name;
    call.name = agent_name(envelope);
    if (!call.name && call.alias)
        call.name = aliased_name(call.alias->name, envelope->method_name);
    else if (!call.name && envelope->tool)
        call.name = mem_strdup(envelope->tool);
    if (call.is_toolkit && call.alias && *call.alias->name)
        call.prefix = call.alias->name;
    return call;
}

/* The try_*() functions offer matches to a visitor, and return whether to go on. */
struct search {
    const struct policy *policy;
    const struct identity *call;
    match_visitor *visit;
    void *context;
};

static bool try_key(const struct search *search, enum tier tier, const char *subject)
{
    const struct entry *entry = subject ? entry_find(search->policy->rules, subject) : NULL;

    /* These two keys have their own meaning, which a caller cannot claim by choosing a name. */
    if (!entry || entry == search->policy->catch_all ||
        (search->call->builtin == BUILTIN_NONE && strcmp(subject, BUILTIN_TOOLKIT) == 0))
        return true;
    return search->visit(search->context, &entry->rule, tier, subject);
}

static bool try_pattern(const struct search *search, const struct entry *entry, enum tier tier,
                        const char *subject)
{
    return !subject || !glob_match(entry->rule.key, subject) ||
           search->visit(search->context, &entry->rule, tier, subject);
}

static bool try_name_patterns(const struct search *search)
{
    const struct identity *call = search->call;

    for (const struct entry *entry = search->policy->patterns; entry; entry = entry->next_pattern)
        if (!try_pattern(search, entry, TIER_NAME_PATTERN, call->name) ||
            (call->import_path && is_import_path(entry->rule.key) &&
             !try_pattern(search, entry, TIER_NAME_PATTERN, call->import_path)))
            return false;
    return true;
}

static bool try_toolkit_patterns(const struct search *search)
{
    const struct identity *call = search->call;

    /* As in ai-parrot, a pattern like `*Tool` does not catch the class of a named tool outside a toolkit. */
    const char *class_name = call->is_toolkit || !call->name ? call->class_name : NULL;

    for (const struct entry *entry = search->policy->patterns; entry; entry = entry->next_pattern)
        if (!try_pattern(search, entry, TIER_TOOLKIT_PATTERN, class_name) ||
            !try_pattern(search, entry, TIER_TOOLKIT_PATTERN, call->prefix))
            return false;
    return true;
}

static void search_tiers(const struct search *search)
{
    const struct policy *policy = search->policy;
    const struct identity *call = search->call;
    bool go_on = try_key(search, TIER_NAME, call->name) && try_key(search, TIER_NAME, call->import_path) &&
                 try_key(search, TIER_TOOLKIT, call->class_name) &&
                 try_key(search, TIER_TOOLKIT, call->prefix) && try_name_patterns(search) &&
                 try_toolkit_patterns(search);

    if (go_on && policy->catch_all && (call->name || !policy->unaliased_key))
        search->visit(search->context, &policy->catch_all->rule, TIER_CATCH_ALL,
                      call->name ? call->name : call->import_path);
}

void policy_visit_matches(const struct policy *policy, const struct envelope *envelope, match_visitor *visit,
                          void *context)
{
    struct identity call = identify(policy, envelope);

    search_tiers(&(struct search){policy, &call, visit, context});
    free(call.name);
}

static bool take_first(void *context, const struct rule *rule, enum tier tier, UNUSED const char *subject)
{
    struct verdict *verdict = context;

    verdict->rule = rule;
    verdict->tier = tier;
    return false;
}

/* The rest of an identity follows from these three. */
static void write_key(struct buf *key, const struct identity *call)
{
    buf_append_byte(key,
                    (char)((call->name ? 1 : 0) | (call->import_path ? 2 : 0) | (call->is_toolkit ? 4 : 0)));
    buf_append_text(key, call->name);
    buf_append_byte(key, '\0');
    buf_append_text(key, call->import_path);
}

static const struct verdict *judge(const struct policy *policy, const struct identity *call)
{
    AUTO_BUF struct buf key = {0};

    write_key(&key, call);

    struct verdict *verdict = verdicts_find(policy->verdicts, buf_slice(&key));

    if (!verdict) {
        verdict = verdicts_add(policy->verdicts, buf_slice(&key));
        search_tiers(&(struct search){policy, call, take_first, verdict});
    }
    return verdict;
}

static bool refuse_unmatched(const struct policy *policy, const struct identity *call, struct error *err)
{
    struct slice path = slice_of(call->import_path);

    if (call->name)
        return error_set(err, ERROR_NO_RULE, "no rule matches the tool `%.*s`: add one to `policy.rules`",
                         SLICE_BRIEF(slice_of(call->name)));

    AUTO_FREE char *doubt = policy->unaliased_key ? mem_format(", and the rule `%.*s` might be meant for it",
                                                               SLICE_BRIEF(slice_of(policy->unaliased_key)))
                                                  : NULL;

    return error_set(
        err, ERROR_NO_RULE,
        "the call to `%.*s` has no tool name%s: add \"%.*s\": \"%s\" to `policy.aliases`, or add a "
        "rule for that import path",
        SLICE_BRIEF(path), doubt ? doubt : "", SLICE_BRIEF(path), call->is_toolkit ? "PREFIX" : "NAME");
}

static bool choose_executor(const struct policy *policy, const char *name, struct route *route,
                            struct error *err)
{
    if (!strlist_has(&route->rule->allow_executors, name))
        return error_set(
            err, ERROR_FORBIDDEN,
            "the rule `%s` does not allow the executor `%.*s`: leave `executor` out, or list it in "
            "the rule's `allow_executors`",
            route->rule->key, SLICE_BRIEF(slice_of(name)));
    route->target = &entry_find(policy->executors, name)->rule;
    return true;
}

static bool key_names(const struct entry *entry, const struct identity *call)
{
    const char *key = entry->rule.key;

    if (is_import_path(key))
        return glob_match(key, call->import_path);

    /* Only a capital tells a class from a tool: the key `system` must not let in os:system. And once an alias
     * has said which module a class is in, its namesakes elsewhere stay out. */
    return isupper((unsigned char)key[0]) && !entry->is_accounted_for && call->class_name &&
           strcmp(key, call->class_name) == 0;
}

/* `holder` is the matched rule, or the executor that the call goes on to. */
static bool check_import(const struct rule *holder, const struct rule *matched, const struct identity *call,
                         struct error *err)
{
    enum import_guard guard = CONTAINER_OF(holder, struct entry, rule)->guard;

    if (!call->import_path || guard == IMPORTS_ANY)
        return true;
    if (guard == IMPORTS_NAMED && (call->alias || key_names(CONTAINER_OF(matched, struct entry, rule), call)))
        return true;
    for (size_t i = 0; i < holder->imports.count; i++)
        if (glob_match(holder->imports.items[i], call->import_path))
            return true;
    return error_set(
        err, ERROR_FORBIDDEN, "the %s `%s` %sdoes not allow importing `%.*s`: list it in its `imports`",
        holder->is_executor ? "executor" : "rule", holder->key,
        guard == IMPORTS_NAMED
            ? "is local or holds `env`, `volumes`, `container_id` or `service_account_token`, and so "
            : "",
        SLICE_BRIEF(slice_of(call->import_path)));
}

bool policy_route(const struct policy *policy, const struct envelope *envelope, struct route *route,
                  struct error *err)
{
    struct identity call = identify(policy, envelope);
    const struct verdict *verdict = judge(policy, &call);

    *route = (struct route){.tool = call.name ? call.name : mem_strdup(call.import_path),
                            .builtin = call.builtin,
                            .rule = verdict->rule,
                            .tier = verdict->tier};
    if (!route->rule)
        return refuse_unmatched(policy, &call, err);
    route->target = route->rule;
    if (!check_import(route->rule, route->rule, &call, err))
        return false;
    return !envelope->executor || (choose_executor(policy, envelope->executor, route, err) &&
                                   check_import(route->target, route->rule, &call, err));
}

void route_free(struct route *route)
{
    free(route->tool);
    *route = (struct route){0};
}
