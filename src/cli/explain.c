#include "base/json.h"
#include "base/utf8.h"
#include "cli/cli.h"
#include "config/config.h"

#include <stdio.h>

enum {
    OPTION_JSON = 256,
    OPTION_METHOD,
    OPTION_NAME,
    OPTION_EXECUTOR,
};

static const struct {
    const char *name;
    const char *reason;
} tiers[] = {
    [TIER_NAME] = {"name", "an exact match for"},
    [TIER_TOOLKIT] = {"toolkit", "the class or toolkit"},
    [TIER_NAME_PATTERN] = {"name_pattern", "a wildcard on the name"},
    [TIER_TOOLKIT_PATTERN] = {"toolkit_pattern", "a wildcard on the class or toolkit"},
    [TIER_CATCH_ALL] = {"catch_all", "the catch-all, for"},
};

struct request {
    const char *config_path;
    const char *tool, *import_path, *method, *executor;
    bool json;
};

struct report {
    struct buf out;
    bool json;
    bool *listed; /* by rule index */
    size_t match_count;
};

/* Prints "label  value" as one line. */
static void add_line(struct report *report, struct slice label, struct slice value)
{
    buf_printf(&report->out, "%-25.*s", SLICE_ARG(label));
    utf8_append_printable(&report->out, value);
    buf_append_byte(&report->out, '\n');
}

static bool add_match(void *context, const struct rule *rule, enum tier tier, const char *subject)
{
    struct report *report = context;

    if (report->listed[rule->index])
        return true;
    report->listed[rule->index] = true;
    if (report->json) {
        json_comma(&report->out);
        buf_append_byte(&report->out, '{');
        json_put_text(&report->out, "rule", rule->key);
        json_put_text(&report->out, "tier", tiers[tier].name);
        json_put_text(&report->out, "matched", subject);
        buf_append_byte(&report->out, '}');
    } else {
        AUTO_FREE char *text = mem_format("%s  (%s `%s`)", rule->key, tiers[tier].reason, subject);

        add_line(report, report->match_count == 0 ? SLICE("rule") : SLICE("also matches"), slice_of(text));
    }
    report->match_count++;
    return true;
}

/* One line for each member of rule_describe()'s object, and of its `options`. */
static void add_settings(struct report *report, struct slice object)
{
    for (struct json_entry entry = json_entries(object); json_next(&entry);) {
        AUTO_FREE char *name = json_to_text(entry.key);
        AUTO_FREE char *text = json_to_text(entry.value);

        if (strcmp(name, "options") == 0)
            add_settings(report, entry.value);
        else if (strcmp(name, "key") != 0)
            add_line(report, slice_of(name), text ? slice_of(text) : entry.value);
    }
}

static void report_text(struct report *report, const struct policy *policy, const struct envelope *envelope,
                        const struct route *route, const struct error *refusal)
{
    AUTO_BUF struct buf settings = {0};

    add_line(report, SLICE("tool"), slice_of(route->tool));
    policy_visit_matches(policy, envelope, add_match, report);
    if (refusal) {
        add_line(report, slice_of(error_kind_name(refusal->kind)), slice_of(refusal->message));
        return;
    }
    if (route->target != route->rule)
        add_line(report, SLICE("executor"), slice_of(route->target->key));
    buf_append_byte(&report->out, '\n');
    rule_describe(route->target, &settings);
    add_settings(report, buf_slice(&settings));
}

static void report_json(struct report *report, const struct policy *policy, const struct envelope *envelope,
                        const struct route *route, const struct error *refusal)
{
    struct buf *out = &report->out;

    buf_append_byte(out, '{');
    json_put_text(out, "tool", route->tool);
    json_put_raw(out, "builtin", slice_of(route->builtin != BUILTIN_NONE ? "true" : "false"));
    json_put_text(out, "rule", route->rule ? route->rule->key : NULL);
    json_put_text(out, "tier", tiers[route->tier].name);
    json_key(out, "matches");
    buf_append_byte(out, '[');
    policy_visit_matches(policy, envelope, add_match, report);
    buf_append_byte(out, ']');
    if (refusal) {
        json_put_text(out, "error_kind", error_kind_name(refusal->kind));
        json_put_text(out, "error", refusal->message);
    } else {
        json_key(out, "settings");
        rule_describe(route->target, out);
    }
    buf_append_text(out, "}\n");
}

static int explain(const struct policy *policy, const struct envelope *envelope, bool json)
{
    struct report report = {.json = json, .listed = mem_alloc(policy_rule_count(policy) * sizeof(bool))};
    struct route route;
    struct error err;
    bool routed = policy_route(policy, envelope, &route, &err);

    (json ? report_json : report_text)(&report, policy, envelope, &route, routed ? NULL : &err);
    fputs(buf_text(&report.out), stdout);
    buf_free(&report.out);
    free(report.listed);
    route_free(&route);
    return routed ? CLI_OK : CLI_FAILED;
}

/* Goes through a real envelope, so that the answer is the one that a worker would give. */
static void write_envelope(struct buf *out, const struct request *request)
{
    buf_append_byte(out, '{');
    json_put_text(out, "tool", request->tool);
    json_put_text(out, "tool_import_path", request->import_path);
    json_put_text(out, "method_name", request->method);
    json_put_text(out, "executor", request->executor);
    json_key(out, "tool_init_kwargs");
    buf_append_byte(out, '{');
    json_put_text(out, "tool_name", request->tool);
    buf_append_text(out, "}}");
}

static int parse_arguments(struct request *request, int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, OPTION_JSON},
        {"method", required_argument, NULL, OPTION_METHOD},
        {"name", required_argument, NULL, OPTION_NAME},
        {"executor", required_argument, NULL, OPTION_EXECUTOR},
        CLI_COMMON_OPTIONS,
    };

    for (int option;
         (option = cli_next_option(&explain_command, argc, argv, options, &request->config_path)) != -1;) {
        if (option == OPTION_JSON)
            request->json = true;
        else if (option == OPTION_METHOD)
            request->method = optarg;
        else if (option == OPTION_NAME)
            request->tool = optarg;
        else
            request->executor = optarg;
    }
    if (argc - optind != 1)
        return cli_misuse(&explain_command, "needs one tool name or import path");
    if (strchr(argv[optind], ':'))
        request->import_path = argv[optind];
    else if (request->tool || request->method)
        return cli_misuse(&explain_command,
                          "--method and --name go with an import path, like pkg.module:Class");
    else
        request->tool = argv[optind];
    return CLI_OK;
}

static int run(int argc, char **argv)
{
    struct request request = {0};
    struct error err;

    if (parse_arguments(&request, argc, argv) != CLI_OK)
        return CLI_MISUSE;

    AUTO_CONFIG struct config *config = config_load(request.config_path, &err);
    AUTO_BUF struct buf text = {0};
    CLEANUP(envelope_free) struct envelope envelope = {0};

    if (!config)
        return cli_fail(&err);
    write_envelope(&text, &request);
    if (!envelope_parse(&envelope, buf_slice(&text), &err))
        return cli_misuse(&explain_command, "%s", err.message);
    return explain(config->policy, &envelope, request.json);
}

const struct command explain_command = {
    .name = "explain",
    .summary = "say which rule a tool gets, and why",
    .usage = "Usage: toolq explain [OPTION]... TOOL\n"
             "Shows the rule that TOOL gets, the others that match, and the effective settings.\n"
             "TOOL is a name, or an import path like pkg.module:Class. Exits with 1 if the call\n"
             "would be refused.\n\n"
             "      --method NAME     the envelope's method_name, for a toolkit\n"
             "      --name NAME       the name sent beside an import path: `tool`, or an agent's\n"
             "      --executor NAME   the executor that the envelope asks for\n"
             "      --json            print the answer as JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
