/* toolq mcp: serves the built-in tools to one client of the Model Context Protocol. */

#include "base/log.h"
#include "base/random.h"
#include "base/utf8.h"
#include "cli/cli.h"
#include "cli/mcp/server.h"

enum {
    DEFAULT_TEXT_BYTES =
        64 * 1024 /* holds a whole read of `process_output`, whose offsets move past all of it */
};

static const char *name_for(const char *option, const char *text)
{
    struct slice name = slice_of(text);

    if (name.size == 0 || name.size > ENVELOPE_MAX_NAME_BYTES || !utf8_is_valid(name))
        exit(cli_misuse(&mcp_command, "%s needs from 1 to %d bytes of UTF-8", option,
                        ENVELOPE_MAX_NAME_BYTES));
    return text;
}

static int run(int argc, char **argv)
{
    enum {
        SESSION = 256,
        TENANT,
        USER,
        URL,
        MAX_TEXT
    };
    static const struct option options[] = {
        {"session", required_argument, NULL, SESSION},   {"tenant", required_argument, NULL, TENANT},
        {"user", required_argument, NULL, USER},         {"url", required_argument, NULL, URL},
        {"max-text", required_argument, NULL, MAX_TEXT}, CLI_COMMON_OPTIONS,
    };
    struct server_plan plan = {.max_text_bytes = DEFAULT_TEXT_BYTES};
    const char *config_path = NULL;
    const char *url = NULL;
    struct error err;

    for (int option; (option = cli_next_option(&mcp_command, argc, argv, options, &config_path)) != -1;) {
        if (option == SESSION)
            plan.name.session_id = name_for("--session", optarg);
        else if (option == TENANT)
            plan.name.tenant = name_for("--tenant", optarg);
        else if (option == USER)
            plan.name.user = name_for("--user", optarg);
        else if (option == URL)
            url = optarg;
        else if (option == MAX_TEXT)
            plan.max_text_bytes = cli_count(&mcp_command, "--max-text", optarg, 100, 1e9);
    }
    if (optind < argc)
        return cli_misuse(&mcp_command, "unexpected argument %s", argv[optind]);

    AUTO_CONFIG struct config *config = config_load(config_path, &err);
    AUTO_FREE char *new_id = random_name("mcp", '-');

    if (!config || (url && !config_send_to(config, url, &err)))
        return cli_fail(&err);
    plan.config = config;
    plan.keeps_session = plan.name.session_id && config->queue_count > 0;
    if (!plan.name.session_id)
        plan.name.session_id = new_id;
    log_set_level(LOG_LEVEL_WARNING);
    return server_run(&plan, &err) ? CLI_OK : cli_fail(&err);
}

const struct command mcp_command = {
    .name = "mcp",
    .summary = "serve the built-in tools to an MCP client",
    .usage =
        "Usage: toolq mcp [OPTION]...\n"
        "Speaks the Model Context Protocol on standard input and output. The client's calls share one\n"
        "session, through the first queue, or in this process if there is none.\n\n"
        "      --session ID      use this session, and leave it open on the workers at the end\n"
        "      --tenant ID       the tenant of every call\n"
        "      --user ID         the user of every call\n"
        "      --url URL         send to a worker's HTTP listener, with the token in $TOOLQ_TOKEN\n"
        "      --max-text BYTES  cut each output, file or list to this (default: 65536)\n" CLI_COMMON_USAGE,
    .run = run,
};
