#include "cli/cli.h"

#include "base/log.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

int cli_next_option(const struct command *command, int argc, char **argv, const struct option *options,
                    const char **config_path)
{
    AUTO_BUF struct buf letters = {0};

    buf_append_text(&letters, command->takes_program ? "+:" : ":");
    for (const struct option *option = options; option->name; option++)
        if (option->val < 128 && isalpha(option->val))
            buf_printf(&letters, "%c%s", option->val, option->has_arg ? ":" : "");

    for (;;) {
        int option = getopt_long(argc, argv, buf_text(&letters), options, NULL);

        if (option == 'h') {
            fputs(command->usage, stdout);
            exit(CLI_OK);
        }
        if (option == ':')
            exit(cli_misuse(command, "%s needs a value", argv[optind - 1]));
        if (option == '?' && optopt > 0 && optopt < 128)
            exit(cli_misuse(command, "unknown option -%c", optopt));
        if (option == '?')
            exit(cli_misuse(command, "unknown option %s", argv[optind - 1]));
        if (option != 'c')
            return option;
        *config_path = optarg;
    }
}

double cli_number(const struct command *command, const char *option, const char *text, double lowest,
                  double highest)
{
    char *end;
    double number = strtod(text, &end);

    if (end == text || *end || !(number >= lowest && number <= highest))
        exit(cli_misuse(command, "%s needs a number from %.10g to %.10g", option, lowest, highest));
    return number;
}

size_t cli_count(const struct command *command, const char *option, const char *text, double lowest,
                 double highest)
{
    double number = cli_number(command, option, text, lowest, highest);

    if (number != (double)(size_t)number)
        exit(cli_misuse(command, "%s needs a whole number", option));
    return (size_t)number;
}

void cli_say(const char *format, ...)
{
    AUTO_BUF struct buf message = {0};
    struct error said;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(said.message, sizeof(said.message), format, arguments);
    va_end(arguments);
    utf8_append_printable(&message, slice_of(said.message));
    fprintf(stderr, "toolq: %s\n", buf_text(&message));
}

/* The lines of a build's log are indented. Any other line break is shown as an escape. */
static void print_failure(const struct error *err)
{
    AUTO_BUF struct buf message = {0};
    const char *line = err->message;

    for (const char *end; err->kind == ERROR_IMAGE && (end = strchr(line, '\n')); line = end + 1) {
        utf8_append_printable(&message, (struct slice){line, (size_t)(end - line)});
        buf_append_text(&message, "\n  ");
    }
    utf8_append_printable(&message, slice_of(line));
    fprintf(stderr, "toolq: %s\n", buf_text(&message));
}

int cli_fail(const struct error *err)
{
    if (log_get_format() == LOG_FORMAT_JSON)
        log_error("%s", err->message);
    else
        print_failure(err);
    return err->kind == ERROR_INVALID ? CLI_MISUSE : CLI_FAILED;
}

int cli_misuse(const struct command *command, const char *format, ...)
{
    va_list arguments;

    fprintf(stderr, "toolq %s: ", command->name);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nTry `toolq %s --help`.\n", command->name);
    return CLI_MISUSE;
}
