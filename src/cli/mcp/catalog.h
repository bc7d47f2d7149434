/* The tools that a client is offered: those of tools.json that the policy would run. */
#pragma once

#include "config/policy.h"

/* Fails with ERROR_INVALID if there is nothing worth offering. */
bool catalog_check(const struct policy *policy, struct error *err);

/* Appends the array for `tools/list`. */
void catalog_write(struct buf *out, const struct policy *policy);

/* `name` is a JSON string, or absent. Fails with ERROR_INVALID unless that tool is offered. */
bool catalog_find(const struct policy *policy, struct slice name, enum builtin *tool, struct error *err);
