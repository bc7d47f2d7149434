#pragma once

#include "base/error.h"

/* Returns `prefix`, the separator and random digits, to free(). */
char *unique_name(const char *prefix, char separator, struct error *err);
