/* Options and verbs are read from the commands' help, so there is no second list to keep. */
#include "cli/complete.h"

#include "base/memory.h"
#include "base/slice.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    LONG_OPTION_COLUMN = 6 /* after "  -c, " */
};

/* The description ends with its line. */
static void offer(const char *typed, struct slice word, const char *description)
{
    if (strlen(typed) > word.size || memcmp(word.data, typed, strlen(typed)) != 0)
        return;
    printf("%.*s%s%.*s\n", SLICE_ARG(word), *description ? "\t" : "", (int)strcspn(description, "\n"),
           description);
}

static void offer_options(const struct command *command, const char *typed)
{
    for (const char *line = command->usage; (line = strstr(line, "\n  "));) {
        line++;
        if (strcspn(line, "\n") < LONG_OPTION_COLUMN || strncmp(line + LONG_OPTION_COLUMN, "--", 2) != 0)
            continue;

        const char *name = line + LONG_OPTION_COLUMN;
        size_t size = strcspn(name, " \n");
        const char *rest = name + size;

        if (rest[0] == ' ' && isupper((unsigned char)rest[1])) /* the name of its value */
            rest += 1 + strcspn(rest + 1, " \n");
        offer(typed, (struct slice){name, size}, rest + strspn(rest, " \n"));
    }
}

/* A verb is a lower-case word that follows the command in a usage line: "toolq dead retry|drop". */
static void offer_verbs(const struct command *command, const char *typed)
{
    AUTO_FREE char *start = mem_format(" toolq %s ", command->name);

    for (const char *at = command->usage; (at = strstr(at, start));) {
        for (at += strlen(start); islower((unsigned char)*at); at += *at == '|') {
            size_t size = strcspn(at, "| \n");

            offer(typed, (struct slice){at, size}, "");
            at += size;
        }
    }
}

static void complete_argument(const struct command *command, int count, char **words)
{
    const char *typed = words[count - 1];

    for (int i = 1; i < count - 1; i++)
        if (strcmp(words[i], "--") == 0)
            return;
    if (typed[0] == '-')
        offer_options(command, typed);
    else if (count == 2)
        offer_verbs(command, typed);
}

void complete(const struct command *const *commands, int count, char **words)
{
    if (count == 1 && words[0][0] == '-') {
        offer(words[0], SLICE("--help"), "list the commands");
        offer(words[0], SLICE("--version"), "print the version");
    }
    for (; *commands; commands++) {
        if (count == 1)
            offer(words[0], slice_of((*commands)->name), (*commands)->summary);
        else if (count > 1 && strcmp(words[0], (*commands)->name) == 0)
            complete_argument(*commands, count, words);
    }
}
