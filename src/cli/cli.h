/* What the commands share. */
#pragma once

#include "base/error.h"

#include <getopt.h>

enum cli_status {
    CLI_OK = 0,
    CLI_FAILED = 1, /* a call or a check failed */
    CLI_MISUSE = 2, /* wrong usage or configuration */
};

struct command {
    const char *name;
    const char *summary; /* one line */
    const char *usage;   /* the whole of --help */

    bool takes_program; /* options end at the first word that is not one */

    /* argv[0] is the command's name. Returns the exit status. */
    int (*run)(int argc, char **argv);
};

extern const struct command aliases_command, bench_command, cancel_command, check_command, dead_command,
    doctor_command, explain_command, run_command, serve_command, image_command, sweep_command, submit_command,
    mcp_command, status_command;

/* Every command takes these. Put CLI_COMMON_OPTIONS last in its table of options. */
#define CLI_COMMON_OPTIONS                                                                                   \
    {"config", required_argument, NULL, 'c'}, {"help", no_argument, NULL, 'h'},                              \
    {                                                                                                        \
        0                                                                                                    \
    }
#define CLI_COMMON_USAGE                                                                                     \
    "  -c, --config FILE     the configuration (default: $TOOLQ_CONFIG)\n"                                   \
    "  -h, --help            show this text\n"

/* getopt_long(), with the common options dealt with: -c sets `config_path`, while -h and a wrong option end
 * the process. An option whose value is a letter has that as its short form. Returns -1 at the end. */
int cli_next_option(const struct command *command, int argc, char **argv, const struct option *options,
                    const char **config_path);

/* Reads an option's value as a number from `lowest` to `highest`, or ends the process, naming the option. */
double cli_number(const struct command *command, const char *option, const char *text, double lowest,
                  double highest);

/* Likewise, for a whole number. */
size_t cli_count(const struct command *command, const char *option, const char *text, double lowest,
                 double highest);

/* Prints a line to standard error, after the program's name, with control characters escaped. */
void cli_say(const char *format, ...) PRINTF_LIKE(1);

/* Each prints its message to standard error and returns the exit status that goes with it. */
int cli_fail(const struct error *err);
int cli_misuse(const struct command *command, const char *format, ...) PRINTF_LIKE(2);
