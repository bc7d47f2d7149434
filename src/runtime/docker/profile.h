/* What the docker command keeps for this user: its variables, and the files in its directory. */
#pragma once

#include "base/json.h"

#define PROFILE_CONFIG "config.json"

/* NULL if the variable is unset or empty. */
const char *profile_variable(const char *name);

/* The path of `name` under DOCKER_CONFIG, or else ~/.docker, to free(). */
char *profile_path(const char *name);

/* Reads a JSON object into `text`. `object` is absent if the file is missing or empty. Fails with
 * ERROR_SYSTEM if it cannot be read, and with ERROR_INVALID if it holds something else. */
bool profile_read(const char *name, struct buf *text, struct slice *object, struct error *err);
