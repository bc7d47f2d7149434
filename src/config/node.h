/* The configuration as a tree, with variables expanded. Each node knows its path, for messages. */
#pragma once

#include "base/json.h"

#include <uthash.h>

struct node {
    const struct node *parent;
    char *key; /* in an array, the index */
    enum json_type type;
    char *text; /* a string's content, or a number or boolean as written */
    bool from_variable;
    struct node *children;
    UT_hash_handle hh;
};

/* This, node_member() and node_count() take NULL, or a node of another type, for an empty container. */
#define NODE_FOREACH(child, container)                                                                       \
    for (const struct node *(child) = (container) ? (container)->children : NULL; (child);                   \
         (child) = (child)->hh.next)

/* Refuses a repeated key, NUL, and a variable that is not set. */
struct node *node_parse(struct slice text, struct error *err);

/* A string that stands alone, named after the variable. NULL if that is unset or empty. */
struct node *node_from_environment(const char *variable);

void node_free(struct node *node);

static inline void node_free_at(struct node **node)
{
    node_free(*node);
}

#define AUTO_NODE CLEANUP(node_free_at)

/* NULL if the member is missing or null. */
const struct node *node_member(const struct node *object, const char *key);
size_t node_count(const struct node *container);

/* Fails with ERROR_INVALID and "`path.to.node` " before the message. Values may be secret: quote none. */
bool node_fail(const struct node *node, struct error *err, const char *format, ...) PRINTF_LIKE(3);

bool node_expect(const struct node *node, unsigned types, struct error *err);

/* Also accepts a string from a variable that spells such a number or boolean. */
bool node_expect_scalar(const struct node *node, enum json_type type, struct error *err);
