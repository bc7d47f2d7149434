/* Tables of settings. A row gives a key of the file, the field that it fills, its default and its limits;
 * reading, reporting and freeing all follow from the table. A row with no name ends it. */
#pragma once

#include "config/node.h"

#define SETTING_HIDDEN "(hidden)"

struct setting;

enum secrets {
    SECRETS_HIDDEN,
    SECRETS_SHOWN
};

struct setting_type {
    /* `field` starts zeroed, and is released even if this fails. */
    bool (*read)(const struct setting *setting, const struct node *node, void *field, struct error *err);

    /* Appends the value as JSON. */
    void (*write)(const struct setting *setting, const void *field, enum secrets secrets, struct buf *out);

    /* May be NULL. */
    void (*release)(void *field);
};

/* The first choice with a value names it, and later ones are other spellings. */
struct choice {
    const char *name;
    int value;
};

struct setting {
    const char *name;
    const struct setting_type *type; /* NULL if the table's owner reads this key itself */
    size_t offset;
    const char *fallback;     /* the default, as JSON; without one the field stays zeroed */
    const char *variable;     /* of the environment, tried before the default */
    const char *pod_variable; /* the same, under `k8s` */
    double lowest, highest;
    const struct choice *choices; /* ends with one that has no name */
    bool zero_is_unlimited;       /* 0 is then allowed too, and Docker's -1 for it */
    unsigned places;              /* for a sandbox's option, the kinds of sandbox that it suits */
    bool unsupported;             /* refused, unless null */
};

/* Begins a row, for the key `key` of type setting_KIND, kept in `field` of `owner`. */
#define SETTING(owner, key, kind, field)                                                                     \
    .name = (key), .type = &setting_##kind, .offset = offsetof(owner, field)

/* Types, and the fields that they fill */
extern const struct setting_type setting_integer; /* int64_t */
extern const struct setting_type setting_bytes;   /* int64_t, from a number or a size like "512m" */
extern const struct setting_type setting_seconds; /* double */
extern const struct setting_type setting_boolean; /* bool */
extern const struct setting_type setting_choice;  /* an enum */
extern const struct setting_type setting_text;    /* char *, not empty, with no control character */
extern const struct setting_type setting_list;    /* struct strlist */

/* Parts for making other types. */
bool setting_read_text(const struct setting *setting, const struct node *node, void *field,
                       struct error *err);
void setting_write_text(const struct setting *setting, const void *field, enum secrets secrets,
                        struct buf *out);
void setting_write_secret(const struct setting *setting, const void *field, enum secrets secrets,
                          struct buf *out);
void setting_release_text(void *field);
bool setting_read_list(const struct setting *setting, const struct node *node, void *field,
                       struct error *err);
void setting_write_list(const struct setting *setting, const void *field, enum secrets secrets,
                        struct buf *out);
void setting_release_list(void *field);

/* Reads "512m", "1.5G", "64 MB" or "2GiB". As in Docker, every unit is a power of 1024. */
bool setting_parse_size(const char *text, double *bytes);

const char *choice_name(const struct choice *choices, int value);

/* Fills one field of `target` from `node`, or from the default if that is NULL. */
bool setting_read(const struct setting *setting, const struct node *node, void *target, struct error *err);

/* NULL if there is no such row. */
const struct setting *settings_find(const struct setting *table, const char *name);

/* Checks that `object`, unless NULL, is an object whose keys are all known and supported. */
bool settings_check_keys(const struct setting *table, const struct node *object, struct error *err);

/* Checks the keys and fills `target`, which starts zeroed. Call settings_release() even if this fails. */
bool settings_read(const struct setting *table, const struct node *object, void *target, struct error *err);

/* These append members to a JSON object that is being written. */
void setting_write(const struct setting *setting, const void *source, enum secrets secrets, struct buf *out);
void settings_write(const struct setting *table, const void *source, enum secrets secrets, struct buf *out);

void settings_release(const struct setting *table, void *target);
