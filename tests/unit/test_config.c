/* What `toolq check` and `toolq explain` do not show: secrets, digests and lifetimes. */
#include "config/config.h"
#include "tests/unit/unit.h"

/* Tests write JSON with ' for ". */
static char *requoted(const char *text)
{
    char *json = mem_strdup(text);

    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return json;
}

static struct config *parsed(const char *text)
{
    AUTO_FREE char *json = requoted(text);
    struct error err;
    struct config *config = config_parse(slice_of(json), &err);

    ck_assert_msg(config, "%s: %s", text, err.message);
    return config;
}

static struct config *with_url(const char *url)
{
    AUTO_FREE char *text = mem_format("{'queues': [{'url': '%s'}]}", url);

    return parsed(text);
}

/* The spec outlives its config. */
static struct spec *spec_with(const char *options)
{
    AUTO_FREE char *text =
        mem_format("{'policy': {'rules': {'*': {'name': 'docker', 'options': {%s}}}}}", options);
    AUTO_CONFIG struct config *config = parsed(text);

    return spec_ref(policy_rule(config->policy, 0)->spec);
}

static bool share_digest(const char *options, const char *other_options)
{
    struct spec *spec = spec_with(options);
    struct spec *other = spec_with(other_options);
    bool same = strcmp(spec->digest, other->digest) == 0;

    spec_unref(spec);
    spec_unref(other);
    return same;
}

TEST(credentials_are_decoded)
{
    AUTO_CONFIG struct config *config = with_url("redis://us%40er:p%2Fa%3Fs+s:;w%0Ard@[::1]:7000/12");
    const struct redis_address *address = &config->queues[0].redis;

    ck_assert_str_eq(address->username, "us@er");
    ck_assert_str_eq(address->password, "p/a?s+s:;w\nrd");
    ck_assert_str_eq(address->endpoint.host, "::1");
    ck_assert_int_eq(address->endpoint.port, 7000);
    ck_assert_int_eq(address->database, 12);
    ck_assert(!address->endpoint.tls);
}

TEST(a_socket_takes_a_password_in_either_place)
{
    static const char *const urls[] = {"redis+unix://:pw@/run/a%20b@1.sock?db=3",
                                       "unix:///run/a%20b@1.sock?password=pw&db=3"};

    for (size_t i = 0; i < ARRAY_SIZE(urls); i++) {
        AUTO_CONFIG struct config *config = with_url(urls[i]);
        const struct redis_address *address = &config->queues[0].redis;

        ck_assert_ptr_null(address->username);
        ck_assert_str_eq(address->password, "pw");
        ck_assert_str_eq(address->endpoint.unix_path, "/run/a b@1.sock");
        ck_assert_int_eq(address->database, 3);
    }
}

TEST(tls_files_come_from_the_query)
{
    AUTO_CONFIG struct config *config =
        with_url("rediss://h?ssl_ca_certs=%2Fdev%2Fnull&ssl_certfile=/dev/zero&ssl_keyfile=/dev/urandom");
    const struct endpoint *endpoint = &config->queues[0].redis.endpoint;

    ck_assert(endpoint->tls);
    ck_assert_str_eq(endpoint->ca_file, "/dev/null");
    ck_assert_str_eq(endpoint->cert_file, "/dev/zero");
    ck_assert_str_eq(endpoint->key_file, "/dev/urandom");
}

TEST(the_digest_follows_meaning_and_secrets)
{
    ck_assert(share_digest("'mem_limit': '1g', 'env': {'A': 1}", "'env': ['A=1'], 'mem_limit': 1073741824"));
    ck_assert(!share_digest("'env': {'A': '1'}", "'env': {'A': '2'}"));
    ck_assert(!share_digest("'worker_command': ['a', 'b']", "'worker_command': ['a', 'c']"));
    ck_assert(!share_digest("'shell': ['a', 'b']", "'shell': ['a b']"));
    ck_assert(!share_digest("'user': '1'", "'user': '2'"));
}

TEST(env_values_and_command_strings_are_kept_whole)
{
    struct spec *spec = spec_with("'env': {'A': 'x=\\ny', 'B': '', 'C': 1.50, 'D': null},"
                                  "'shell': ['bash', '-ec'], 'worker_command': 'run $1 $${HOME}'");

    ck_assert_uint_eq(spec->env.count, 3);
    ck_assert_str_eq(spec->env.items[0], "A=x=\ny");
    ck_assert_str_eq(spec->env.items[1], "B=");
    ck_assert_str_eq(spec->env.items[2], "C=1.50");
    ck_assert_uint_eq(spec->worker_command.count, 3);
    ck_assert_str_eq(spec->worker_command.items[1], "-ec");
    ck_assert_str_eq(spec->worker_command.items[2], "run $1 ${HOME}");
    spec_unref(spec);
}

TEST(a_policy_outlives_its_config_and_numbers_rules_before_executors)
{
    struct config *config =
        parsed("{'policy': {'executors': {'e': 'local'}, 'rules': {'gone': null, 'z': 'docker',"
               "'a': {'name': 'docker', 'allow_executors': ['e']}}}}");
    struct policy *policy = policy_ref(config->policy);
    struct route route;
    struct error err;

    config_free(config);
    ck_assert(policy_route(policy, &(struct envelope){.tool = "a", .executor = "e"}, &route, &err));
    ck_assert_uint_eq(policy_rule_count(policy), 3);
    ck_assert_ptr_eq(route.rule, policy_rule(policy, 1));
    ck_assert_ptr_eq(route.target, policy_rule(policy, 2));
    ck_assert_uint_eq(route.target->index, 2);
    route_free(&route);
    policy_unref(policy);
}

static void assert_rule(const struct policy *policy, struct envelope envelope, const char *expected)
{
    struct route route;
    struct error err;

    ck_assert(policy_route(policy, &envelope, &route, &err) == (expected != NULL));
    ck_assert_pstr_eq(route.rule ? route.rule->key : NULL, expected);
    route_free(&route);
}

TEST(a_call_is_routed_alike_whatever_came_before_it)
{
    AUTO_CONFIG struct config *config = parsed(
        "{'policy': {'rules': {'builtin': 'docker', 'Kit?': 'docker', 'b.*:*': 'docker', 'x*': 'docker'}}}");
    const struct policy *policy = config->policy;

    /* These names fill the cache of verdicts more than once. */
    for (int i = 0; i < 3000; i++) {
        AUTO_FREE char *name = mem_format("%c%0*d", "xy"[i % 2], ENVELOPE_MAX_NAME_BYTES - 1, i);

        assert_rule(policy, (struct envelope){.tool = name}, i % 2 ? NULL : "x*");
        assert_rule(policy, (struct envelope){.tool = name, .import_path = "b.m:Kit1"}, "b.*:*");
        assert_rule(policy, (struct envelope){.tool = "ping"}, "builtin");
        assert_rule(policy, (struct envelope){.tool = "ping", .import_path = "a.m:Kit1"}, NULL);
        assert_rule(policy, (struct envelope){.tool = "ping", .import_path = "a.m:Kit1", .method_name = "m"},
                    "Kit?");
        assert_rule(policy, (struct envelope){.import_path = "a.m:Kit1"}, "Kit?");
        assert_rule(policy, (struct envelope){.tool = "a.m:Kit1"}, NULL);
    }
}

TEST(a_refused_import_names_a_pods_token_as_a_cause)
{
    AUTO_CONFIG struct config *config =
        parsed("{'policy': {'rules': {'*': {'name': 'k8s', 'options': {'service_account_token': true}}}}}");
    struct route route;
    struct error err;

    ck_assert(!policy_route(config->policy, &(struct envelope){.import_path = "os:system"}, &route, &err));
    ck_assert_ptr_nonnull(strstr(err.message, "`service_account_token`"));
    ck_assert_ptr_nonnull(strstr(err.message, "`imports`"));
    route_free(&route);
}

static void assert_agent_name(const char *kwargs, const char *expected)
{
    AUTO_CONFIG struct config *config = parsed("{'policy': {'rules': {'*': 'docker'}}}");
    AUTO_FREE char *json = requoted(kwargs);
    struct envelope envelope = {.import_path = "parrot.tools.agent:AgentTool", .init_kwargs = slice_of(json)};
    struct route route;
    struct error err;

    ck_assert(policy_route(config->policy, &envelope, &route, &err));
    ck_assert_str_eq(route.tool, expected ? expected : envelope.import_path);
    route_free(&route);
}

TEST(an_agent_with_no_usable_name_is_nameless)
{
    AUTO_FREE char *too_long = mem_format("{'tool_name': '%0*d'}", ENVELOPE_MAX_NAME_BYTES + 1, 0);

    assert_agent_name("{'tool_name': 'scout'}", "scout");
    assert_agent_name("{'tool_name': 'scout\\u0000x'}", NULL);
    assert_agent_name("{'tool_name': 7}", NULL);
    assert_agent_name("{'tool_name': ''}", NULL);
    assert_agent_name("", NULL);
    assert_agent_name(too_long, NULL);
}
