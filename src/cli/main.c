#include "cli/cli.h"
#include "cli/complete.h"
#include "cli/init.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct command *const commands[] = {
    &serve_command,  &run_command,     &submit_command, &mcp_command,   &status_command,
    &cancel_command, &dead_command,    &doctor_command, &check_command, &explain_command,
    &image_command,  &aliases_command, &sweep_command,  &bench_command, NULL,
};

static void print_usage(FILE *out)
{
    fputs("Usage: toolq COMMAND [OPTION]...\n"
          "Runs tool calls from a queue in sandboxes.\n\n",
          out);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(out, "  %-9s %s\n", (*command)->name, (*command)->summary);
    fputs("\n`toolq COMMAND --help` describes a command, and `toolq --version` prints the version.\n", out);
}

/* Otherwise a socket would get the number, and be written to as if it were the log. */
static void fill_standard_descriptors(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    struct error err;

    fill_standard_descriptors();
    if (!init_split_off(&err))
        return cli_fail(&err);

    /* A peer that hangs up is an error to handle, not a reason to die. */
    signal(SIGPIPE, SIG_IGN);

    for (const struct command *const *command = commands; *command; command++)
        if (strcmp((*command)->name, name) == 0)
            return (*command)->run(argc - 1, argv + 1);
    if (strcmp(name, "--complete") == 0) {
        complete(commands, argc - 2, argv + 2);
        return CLI_OK;
    }
    if (strcmp(name, "--version") == 0) {
        puts("toolq " PACKAGE_VERSION);
        return CLI_OK;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return CLI_OK;
    }
    if (argc > 1)
        fprintf(stderr, "toolq: unknown command `%s`\n\n", name);
    print_usage(stderr);
    return CLI_MISUSE;
}
