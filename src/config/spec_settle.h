/* How a rule's options bear on each other, and on those that it inherits. */
#pragma once

#include "config/reader.h"

/* For a spec whose options have each been read. */
bool spec_settle(struct spec *spec, const struct node *options, const struct inheritance *inherited,
                 struct error *err);

/* The rule's own value, or else the inherited one, or NULL. */
const struct node *options_find(const struct node *options, const struct inheritance *inherited,
                                const char *name);

/* An inherited value gives way to what the rule can do. The rule's own value is a demand, and is refused. */
bool options_may_override(const struct node *options, const char *name, const char *complaint,
                          struct error *err);

bool options_check_one_image(const struct node *options, struct error *err);
