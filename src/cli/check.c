#include "base/utf8.h"
#include "cli/cli.h"
#include "config/remote.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    OPTION_JSON = 256
};

static void summarise_rule(struct buf *out, const struct rule *rule)
{
    const struct spec *spec = rule->spec;

    buf_append_text(out, rule->is_executor ? "executor " : "rule     ");
    utf8_append_printable(out, slice_of(rule->key));
    buf_printf(out, ": %s", executor_name(spec->executor));
    if (spec->executor == EXECUTOR_LOCAL)
        buf_append_text(out, ", no isolation");
    else if (spec->remote)
        buf_printf(out, ", to %s", spec->remote->place);
    else if (spec->container_id)
        buf_printf(out, ", in the container %s", spec->container_id);
    else
        buf_printf(out, ", %s, image %s, network %s", mode_name(spec->mode), spec->image, spec->network_mode);
    buf_printf(out, ", %" PRId64 " attempt%s\n", rule->max_attempts, rule->max_attempts == 1 ? "" : "s");
}

static void summarise(struct buf *out, const struct config *config)
{
    const char *unaliased = policy_unaliased_key(config->policy);

    buf_printf(out,
               "The configuration is valid.\nworker   %" PRId64 " calls at once, %" PRId64 " containers\n",
               config->concurrency, config->max_containers);
    for (size_t i = 0; i < config->queue_count; i++) {
        const struct queue_config *queue = &config->queues[i];

        buf_append_text(out, "queue    ");
        utf8_append_printable(out, slice_of(queue->name));
        buf_printf(out, ": requests %s, replies %s, dead %s, group %s\n", queue->requests, queue->replies,
                   queue->dead, queue->group);
    }
    if (config->http)
        buf_printf(out, "http     %s, %s%s\n", config->http->server.listen,
                   config->http->server.token ? "with a token" : "no token",
                   config->http->run ? "" : ", takes no calls");
    for (size_t i = 0; i < policy_rule_count(config->policy); i++)
        summarise_rule(out, policy_rule(config->policy, i));
    if (unaliased) {
        buf_append_text(out, "note     calls with no tool name or alias will not fall to `*`, as `");
        utf8_append_printable(out, slice_of(unaliased));
        buf_append_text(out, "` might be meant for them\n");
    }
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, OPTION_JSON}, CLI_COMMON_OPTIONS};
    const char *config_path = NULL;
    bool json = false;
    struct error err;

    while (cli_next_option(&check_command, argc, argv, options, &config_path) == OPTION_JSON)
        json = true;
    if (optind < argc)
        return cli_misuse(&check_command, "takes no arguments; name the file with -c");

    AUTO_CONFIG struct config *config = config_load(config_path, &err);
    AUTO_BUF struct buf out = {0};

    if (!config)
        return cli_fail(&err);
    if (json)
        config_describe(config, &out);
    else
        summarise(&out, config);
    printf("%s%s", buf_text(&out), json ? "\n" : "");
    return CLI_OK;
}

const struct command check_command = {
    .name = "check",
    .summary = "validate the configuration",
    .usage = "Usage: toolq check [OPTION]...\n"
             "Validates the configuration, and lists its queues and rules. Connects to nothing.\n"
             "Exits with 2 if it is not valid.\n\n"
             "      --json            print every effective setting, but no secret\n" CLI_COMMON_USAGE,
    .run = run,
};
