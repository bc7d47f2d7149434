#include "config/node.h"

#include "base/utf8.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_CHILDREN = 10000
};

/* The length of the identifier that starts `text`. */
static size_t identifier_length(const char *text)
{
    size_t length = 0;

    while (text[length] == '_' || isalnum((unsigned char)text[length]))
        length++;
    return isdigit((unsigned char)text[0]) ? 0 : length;
}

static void append_path(struct buf *out, const struct node *node)
{
    if (node->parent)
        append_path(out, node->parent);
    if (!node->key)
        return;

    struct slice key = slice_of(node->key);

    if (node->parent && node->parent->type == JSON_ARRAY)
        buf_printf(out, "[%s]", node->key);
    else if (key.size > 0 && identifier_length(node->key) == key.size)
        buf_printf(out, "%s%.*s", out->size > 0 ? "." : "", SLICE_BRIEF(key));
    else
        buf_printf(out, "[\"%.*s\"]", SLICE_BRIEF(key));
}

bool node_fail(const struct node *node, struct error *err, const char *format, ...)
{
    AUTO_BUF struct buf path = {0};
    char complaint[sizeof(err->message)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(complaint, sizeof(complaint), format, arguments);
    va_end(arguments);
    append_path(&path, node);
    if (path.size == 0)
        return error_set(err, ERROR_INVALID, "the configuration %s", complaint);
    return error_set(err, ERROR_INVALID, "`%s` %s", buf_text(&path), complaint);
}

bool node_expect(const struct node *node, unsigned types, struct error *err)
{
    AUTO_BUF struct buf wanted = {0};
    AUTO_BUF struct buf found = {0};

    return (node->type & types) || node_fail(node, err, "must be %s, not %s", json_type_names(&wanted, types),
                                             json_type_names(&found, node->type));
}

bool node_expect_scalar(const struct node *node, enum json_type type, struct error *err)
{
    struct slice value;

    if (node->from_variable && json_parse(slice_of(node->text), &value, err) && json_type(value) == type)
        return true;
    return node_expect(node, type, err);
}

/* Appends the value of the ${NAME} or ${NAME:-default} at `*at`, and moves past it. */
static bool expand_variable(struct buf *out, const char **at, const struct node *node, struct error *err)
{
    const char *start = *at + strlen("${");
    const char *after_name = start + identifier_length(start);
    const char *end = strchr(after_name, '}');
    bool has_default = strncmp(after_name, ":-", 2) == 0;

    if (after_name == start || !end || (end != after_name && !has_default))
        return node_fail(node, err,
                         "has a malformed variable: write ${NAME}, ${NAME:-default}, or $${ for ${");
    if (memmem(after_name, (size_t)(end - after_name), "${", 2))
        return node_fail(node, err, "has a variable inside another's default, which is not supported");

    AUTO_FREE char *name = mem_format("%.*s", (int)(after_name - start), start);
    const char *value = getenv(name);

    if (has_default && (!value || !*value))
        buf_append(out, (struct slice){after_name + 2, (size_t)(end - after_name - 2)});
    else if (value)
        buf_append_text(out, value);
    else
        return node_fail(node, err, "needs the variable %s: set it, or write ${%s:-default}", name, name);
    *at = end + 1;
    return true;
}

/* Decodes a JSON string and expands its variables. `node` is the one to blame. */
static char *expand(struct slice string, const struct node *node, bool *from_variable, struct error *err)
{
    AUTO_FREE char *written = json_to_text(string);
    AUTO_BUF struct buf out = {0};

    for (const char *at = written; at && *at;) {
        if (strncmp(at, "$${", 3) == 0) {
            buf_append_text(&out, "${");
            at += 3;
        } else if (strncmp(at, "${", 2) == 0) {
            *from_variable = true;
            if (!expand_variable(&out, &at, node, err))
                return NULL;
        } else {
            buf_append_byte(&out, *at++);
        }
    }
    if (written && utf8_is_valid(buf_slice(&out)))
        return mem_strdup(buf_text(&out));
    node_fail(node, err, "must hold only UTF-8 text, with no NUL");
    return NULL;
}

static struct node *find_child(const struct node *container, const char *key)
{
    struct node *child;

    HASH_FIND_STR(container->children, key, child);
    return child;
}

static struct node *add_child(struct node *parent, struct slice quoted_key, struct error *err)
{
    bool from_variable;
    char *key = parent->type == JSON_ARRAY ? mem_format("%zu", node_count(parent))
                                           : expand(quoted_key, parent, &from_variable, err);

    if (!key)
        return NULL;

    const struct node *twin = find_child(parent, key);

    if (twin) {
        free(key);
        node_fail(twin, err, "is given twice: keep one");
        return NULL;
    }

    struct node *child = mem_alloc(sizeof(*child));

    child->parent = parent;
    child->key = key;
    HASH_ADD_KEYPTR(hh, parent->children, key, strlen(key), child);
    return child;
}

static bool build(struct node *node, struct slice value, struct error *err)
{
    node->type = json_type(value);
    if (node->type == JSON_STRING) {
        node->text = expand(value, node, &node->from_variable, err);
        return node->text;
    }
    if (node->type & (JSON_NUMBER | JSON_BOOL))
        node->text = mem_format("%.*s", SLICE_ARG(value));
    for (struct json_entry entry = json_entries(value); json_next(&entry);) {
        if (node_count(node) == MAX_CHILDREN)
            return node_fail(node, err, "has more than %d entries", MAX_CHILDREN);

        struct node *child = add_child(node, entry.key, err);

        if (!child || !build(child, entry.value, err))
            return false;
    }
    return true;
}

struct node *node_parse(struct slice text, struct error *err)
{
    struct node *root = mem_alloc(sizeof(*root));
    struct slice value;

    if (json_parse(text, &value, err) && build(root, value, err))
        return root;
    node_free(root);
    return NULL;
}

struct node *node_from_environment(const char *variable)
{
    const char *value = getenv(variable);

    if (!value || !*value)
        return NULL;

    struct node *node = mem_alloc(sizeof(*node));

    *node = (struct node){
        .key = mem_strdup(variable), .type = JSON_STRING, .text = mem_strdup(value), .from_variable = true};
    return node;
}

void node_free(struct node *node)
{
    if (!node)
        return;

    struct node *child = node->children;

    HASH_CLEAR(hh, node->children);
    for (struct node *next; child; child = next) {
        next = child->hh.next;
        node_free(child);
    }
    free(node->key);
    free(node->text);
    free(node);
}

const struct node *node_member(const struct node *object, const char *key)
{
    const struct node *member = object ? find_child(object, key) : NULL;

    return member && member->type != JSON_NULL ? member : NULL;
}

size_t node_count(const struct node *container)
{
    return container ? HASH_COUNT(container->children) : 0;
}
