#include "base/json.h"
#include "base/log.h"
#include "cli/cli.h"
#include "cli/exchange.h"

#include <stdio.h>

struct request {
    const char *tool;
    const char *arguments;
    char **command;
    double timeout_seconds;
    bool send_stdin;
    bool json;
};

static bool put_stdin(struct buf *out, size_t limit, struct error *err)
{
    AUTO_BUF struct buf input = {0};

    for (size_t count = 1; count > 0 && input.size <= limit; buf_commit(&input, count))
        count = fread(buf_reserve(&input, BUFSIZ), 1, BUFSIZ, stdin);
    if (ferror(stdin))
        return error_from_errno(err, "cannot read standard input");
    if (input.size > limit)
        return error_set(err, ERROR_INVALID, "standard input is over the `max_envelope_bytes` of %zu", limit);
    json_key(out, "stdin");
    return json_quote(out, buf_slice(&input)) ||
           error_set(err, ERROR_INVALID,
                     "standard input is not UTF-8: pass binary data as base64, in `files`");
}

/* One word is a line for the shell, and several are an argv. */
static bool put_command(struct buf *out, char **words, struct error *err)
{
    bool exact = true;

    json_put_raw(out, "command", words[1] ? SLICE("[") : SLICE(""));
    for (char **word = words; *word; word++) {
        if (word != words)
            json_comma(out);
        exact &= json_quote(out, slice_of(*word));
    }
    buf_append(out, words[1] ? SLICE("]") : SLICE(""));
    return exact || error_set(err, ERROR_INVALID, "the command is not UTF-8");
}

static bool write_envelope(struct buf *out, const struct request *request, size_t limit, struct error *err)
{
    const char *tool = request->tool ? request->tool : "shell";
    struct slice arguments;

    buf_append_byte(out, '{');
    json_put_text(out, strchr(tool, ':') ? "tool_import_path" : "tool", tool);
    if (!request->json && (strcmp(tool, "shell") == 0 || strcmp(tool, "python") == 0))
        json_put_raw(out, "stream", SLICE("true"));
    if (request->timeout_seconds > 0)
        buf_printf(out, ",\"timeout_seconds\":%.17g", request->timeout_seconds);
    if (!json_parse(slice_of(request->arguments), &arguments, err) ||
        !json_expect(arguments, JSON_OBJECT, SLICE("arguments"), err))
        return error_wrap(err, "--args");

    /* The object is left open, for the members that come from the command line. */
    json_put_raw(out, "arguments", SLICE("{"));
    for (struct json_entry entry = json_entries(arguments); json_next(&entry);)
        json_put_member(out, &entry);
    if ((request->command[0] && !put_command(out, request->command, err)) ||
        (request->send_stdin && !put_stdin(out, limit, err)))
        return false;
    buf_append(out, SLICE("}}"));
    return true;
}

static void print_payload(struct slice payload, bool of_process, struct echo *echo)
{
    bool is_whole = !of_process || echo_complete(echo, payload);

    echo_flush(echo);
    if (!of_process) {
        if (json_type(payload) != JSON_NULL)
            printf("%.*s\n", SLICE_ARG(payload));
        return;
    }
    if (!is_whole)
        fputs("toolq: the middle of the output was dropped; `max_output_bytes` sets how much is kept\n",
              stderr);
    if (json_get(payload, "files").size > strlen("{}"))
        fputs("toolq: the result has files; --json shows them\n", stderr);
}

static int report(struct slice result, bool json, struct echo *echo)
{
    struct slice payload = json_get(result, "result");
    struct slice metadata = json_get(result, "metadata");
    struct slice exit_code = json_get(payload, "exit_code");
    bool of_process = json_type(exit_code) == JSON_NUMBER && json_get(payload, "stdout").size > 0 &&
                      !json_string_is(json_get(metadata, "tool"), "ping");
    AUTO_FREE char *kind = json_to_text(json_get(metadata, "error_kind"));
    AUTO_FREE char *message = json_to_text(json_get(result, "error"));
    struct error err;

    if (json)
        printf("%.*s\n", SLICE_ARG(result));
    else
        print_payload(payload, of_process, echo);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        error_from_errno(&err, "cannot write the output");
        return cli_fail(&err);
    }
    if (!kind)
        return CLI_OK;
    if (!json && strcmp(kind, error_kind_name(ERROR_EXIT)) != 0) {
        bool of_image = strcmp(kind, error_kind_name(ERROR_IMAGE)) == 0;

        error_set(&err, of_image ? ERROR_IMAGE : ERROR_SYSTEM, "%s: %s", kind, message ? message : "");
        cli_fail(&err);
    }

    double status = of_process ? json_number(exit_code) : 0;

    return status >= 1 && status <= 255 ? (int)status : CLI_FAILED;
}

static int call(const struct config *config, const struct request *request)
{
    AUTO_BUF struct buf envelope = {0};
    AUTO_BUF struct buf result = {0};
    struct error err;

    if (!write_envelope(&envelope, request, (size_t)config->max_envelope_bytes, &err))
        return cli_fail(&err);

    AUTO_ECHO struct echo echo = {0};
    int status = exchange_once(config, buf_slice(&envelope), &result, &echo);

    return status == CLI_OK ? report(buf_slice(&result), request->json, &echo) : status;
}

static int run(int argc, char **argv)
{
    enum {
        TOOL = 256,
        ARGS,
        TIMEOUT,
        JSON
    };
    static const struct option options[] = {
        {"tool", required_argument, NULL, TOOL},
        {"args", required_argument, NULL, ARGS},
        {"timeout", required_argument, NULL, TIMEOUT},
        {"stdin", no_argument, NULL, 'i'},
        {"json", no_argument, NULL, JSON},
        CLI_COMMON_OPTIONS,
    };
    struct request request = {.arguments = "{}"};
    const char *config_path = NULL;
    struct error err;

    for (int option; (option = cli_next_option(&run_command, argc, argv, options, &config_path)) != -1;) {
        if (option == TOOL)
            request.tool = optarg;
        else if (option == ARGS)
            request.arguments = optarg;
        else if (option == TIMEOUT)
            request.timeout_seconds = cli_number(&run_command, "--timeout", optarg, 0.001, 1e9);
        request.send_stdin |= option == 'i';
        request.json |= option == JSON;
    }
    request.command = argv + optind;
    if (!request.tool && !request.command[0])
        return cli_misuse(&run_command, "give a command after --, or a tool with --tool");

    AUTO_CONFIG struct config *config = config_load(config_path, &err);

    if (!config)
        return cli_fail(&err);
    log_set_level(LOG_LEVEL_NONE);
    return call(config, &request);
}

const struct command run_command = {
    .name = "run",
    .summary = "run one call, with no broker",
    .usage = "Usage: toolq run [OPTION]... -- COMMAND [ARGUMENT]...\n"
             "   or: toolq run [OPTION]... --tool NAME [--args JSON]\n"
             "Runs one call by the policy, prints its output as it comes, and exits with its status.\n"
             "A COMMAND of one word is a line for the sandbox's shell.\n\n"
             "      --tool NAME       a tool's name, or its import path (default: shell)\n"
             "      --args JSON       the tool's arguments\n"
             "  -i, --stdin           read standard input to its end, and give it to the call\n"
             "      --timeout SECONDS stop the call after this long\n"
             "      --json            print the whole ToolResult\n" CLI_COMMON_USAGE,
    .takes_program = true,
    .run = run,
};
