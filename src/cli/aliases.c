#include "base/json.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/exchange.h"
#include "wire/output.h"

#include <stdio.h>

/* The assembler finds the file on the include path. */
__asm__(".pushsection .rodata\n"
        "aliases_script:\n"
        ".incbin \"src/cli/aliases.py\"\n"
        ".byte 0\n"
        ".popsection");

extern const char aliases_script[] __attribute__((visibility("hidden")));

/* Importing every tool takes more than a rule's usual limits, and ai-parrot writes to its project. */
static struct config *config_for_image(const char *image, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    buf_append_text(&text, "{\"policy\":{\"rules\":{\"python\":{\"name\":\"docker\",\"options\":{"
                           "\"mode\":\"ephemeral\",\"network_mode\":\"none\",\"mem_limit\":\"4g\","
                           "\"nano_cpus\":0");
    json_put_text(&text, "image", image);
    buf_append_text(&text, "}}}}}");
    return config_parse(buf_slice(&text), err);
}

static void write_envelope(struct buf *out, char **packages)
{
    AUTO_BUF struct buf lines = {0};

    for (; *packages; packages++)
        buf_printf(&lines, "%s\n", *packages);
    buf_append_text(out, "{\"tool\":\"python\",\"timeout_seconds\":900,\"arguments\":{");
    json_put_text(out, "code", aliases_script);
    json_put_text(out, "stdin", buf_text(&lines));
    buf_append_text(out, "}}");
}

static int report(struct slice result)
{
    AUTO_BUF struct buf table = {0};
    AUTO_BUF struct buf remarks = {0};
    AUTO_FREE char *failure = json_to_text(json_get(result, "error"));
    struct slice object;
    struct error err;

    output_read(&table, json_get(result, "result"), OUTPUT_STDOUT);
    output_read(&remarks, json_get(result, "result"), OUTPUT_STDERR);
    fputs(buf_text(&remarks), stderr);
    if (failure || !json_parse(buf_slice(&table), &object, &err)) {
        cli_say("no aliases were written: %s", failure ?: "the search did not print a whole table");
        return CLI_FAILED;
    }
    if (fputs(buf_text(&table), stdout) == EOF || fflush(stdout) != 0) {
        error_from_errno(&err, "cannot write the output");
        return cli_fail(&err);
    }
    return CLI_OK;
}

static int run(int argc, char **argv)
{
    enum {
        IMAGE = 256,
        JSON
    };
    static const struct option options[] = {
        {"image", required_argument, NULL, IMAGE},
        {"json", no_argument, NULL, JSON},
        CLI_COMMON_OPTIONS,
    };
    const char *config_path = NULL;
    const char *image = NULL;
    struct error err;

    for (int option; (option = cli_next_option(&aliases_command, argc, argv, options, &config_path)) != -1;)
        if (option == IMAGE)
            image = optarg;
    if (image && config_path)
        return cli_misuse(&aliases_command, "give --image or --config, not both");

    AUTO_CONFIG struct config *config =
        image ? config_for_image(image, &err) : config_load(config_path, &err);
    AUTO_BUF struct buf envelope = {0};
    AUTO_BUF struct buf result = {0};

    if (!config)
        return cli_fail(&err);
    log_set_level(LOG_LEVEL_NONE);
    write_envelope(&envelope, argv + optind);

    int status = exchange_once(config, buf_slice(&envelope), &result, NULL);

    return status == CLI_OK ? report(buf_slice(&result)) : status;
}

const struct command aliases_command = {
    .name = "aliases",
    .summary = "write `policy.aliases` for the ai-parrot tools in an image",
    .usage = "Usage: toolq aliases [OPTION]... [PACKAGE]...\n"
             "Imports each PACKAGE (default: parrot.tools and parrot_tools) and its modules in a sandbox,\n"
             "and prints the names of their tools by import path. Standard error says what was left out.\n\n"
             "      --image IMAGE     search this image (default: use the policy's rule for `python`)\n"
             "      --json            no effect: the table is always JSON\n" CLI_COMMON_USAGE,
    .run = run,
};
