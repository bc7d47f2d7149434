/* What the worker has a second guest do, with rights that the first has not. binary.h
 * describes the command line. */
#pragma once

#include "base/error.h"

/* `words` ends with NULL. */
bool chores_run(char **words, struct error *err);
