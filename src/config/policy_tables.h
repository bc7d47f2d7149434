/* The inside of a policy: policy.c builds it, and route.c searches it. */
#pragma once

#include "config/policy.h"
#include "config/verdicts.h"

#include <uthash.h>

#define CATCH_ALL_KEY "*"

enum import_guard {
    IMPORTS_ANY,
    IMPORTS_LISTED, /* those that match `imports` */
    IMPORTS_NAMED,  /* those that the key or an alias names */
};

struct entry {
    struct rule rule;
    enum import_guard guard;
    bool is_accounted_for; /* we know which calls the key is meant for */
    struct entry *prev_pattern, *next_pattern;
    UT_hash_handle hh;
};

struct alias {
    char *import_path;
    char *name; /* of the tool, or the toolkit's prefix, which may be empty */
    UT_hash_handle hh;
};

struct policy {
    unsigned references;
    struct entry *entries; /* an array, which the next four point into */
    size_t entry_count;

    struct entry *rules;     /* by key */
    struct entry *executors; /* by name */
    struct entry *patterns;  /* rules with a wildcard, but for `*`, in written order */
    struct entry *catch_all;

    struct alias *aliases;
    const char *unaliased_key;
    struct verdicts *verdicts; /* a cache, which routing fills */
};

static inline struct entry *entry_find(struct entry *table, const char *key)
{
    struct entry *entry;

    HASH_FIND_STR(table, key, entry);
    return entry;
}

static inline bool is_import_path(const char *text)
{
    return strchr(text, ':');
}

/* "pkg.mod:Outer.Inner" gives "Inner". NULL if `import_path` is not one. */
static inline const char *class_name_of(const char *import_path)
{
    const char *colon = strchr(import_path, ':');
    const char *dot = colon ? strrchr(colon, '.') : NULL;

    return dot ? dot + 1 : colon ? colon + 1 : NULL;
}
