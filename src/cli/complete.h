/* `toolq --complete WORD...`, which the shells' completion scripts call. */
#pragma once

#include "cli/cli.h"

/* `words` are those after the program's name, and the last is the one being typed. Prints what that may
 * become, one to a line, each with a tab and a description if there is one. `commands` ends with NULL. */
void complete(const struct command *const *commands, int count, char **words);
