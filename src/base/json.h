/* JSON as ranges of the original text, so that payloads cross the worker byte for byte.
 *
 * json_parse() validates a text once. Every other reading function takes a value that it returned,
 * or a part of one, and trusts it. An empty slice stands for a value that is absent.
 *
 * The dialect is the one Python writes: NaN, Infinity and lone surrogate escapes are allowed. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "base/strlist.h"

enum {
    JSON_MAX_DEPTH = 256,
    JSON_WORST_GROWTH = 6, /* in a string, one byte can become \u00XX */
};

/* Bits, so that a field can allow several. */
enum json_type {
    JSON_ABSENT = 0,
    JSON_NULL = 1 << 0,
    JSON_BOOL = 1 << 1,
    JSON_NUMBER = 1 << 2,
    JSON_STRING = 1 << 3,
    JSON_ARRAY = 1 << 4,
    JSON_OBJECT = 1 << 5,
};

/* Checks that `text` is one value in UTF-8, and gives its range without a BOM or outer white space.
 * Fails with ERROR_INVALID and the line and column. The message quotes nothing from the text. */
bool json_parse(struct slice text, struct slice *value, struct error *err);

enum json_type json_type(struct slice value);

/* Writes, for example, "a string or an array" to an empty buffer, and returns its text. */
const char *json_type_names(struct buf *out, unsigned types);

/* Fails with ERROR_INVALID, as in "`name` must be a string, not a number", unless `value` has one of `types`.
 */
bool json_expect(struct slice value, unsigned types, struct slice name, struct error *err);

/* Walks an object or array; anything else has no entries.
 *
 *     for (struct json_entry entry = json_entries(object); json_next(&entry);) */
struct json_entry {
    struct slice key; /* still quoted; absent in an array */
    struct slice value;
    struct slice rest;
    bool has_keys;
};

struct json_entry json_entries(struct slice container);
bool json_next(struct json_entry *entry);

/* The last member of that name, which is the one Python keeps. */
struct slice json_get(struct slice object, const char *name);

struct json_field {
    const char *name;
    unsigned types;
    struct slice *value; /* left absent if the member is missing or null */
};

enum json_others {
    JSON_ALLOW_OTHERS,
    JSON_REFUSE_OTHERS
};

/* Finds up to 64 members in one pass. Fails with ERROR_INVALID on a wrong type or a repeated name, but
 * still fills in the fields that are right. */
bool json_pick(struct slice object, const struct json_field *fields, size_t count, enum json_others others,
               struct error *err);

bool json_is_true(struct slice value);
double json_number(struct slice number);

/* A number rounded down into 0 to 2^53, in which every integer is exact. Anything else gives 0. */
int64_t json_count(struct slice value);

bool json_string_is(struct slice value, const char *text);

/* Appends the bytes that a string stands for. Any other value, or none, stands for no bytes. */
void json_unquote(struct buf *out, struct slice string);

/* The bytes that a string stands for, in `scratch` only if it has escapes. */
struct slice json_view(struct slice string, struct buf *scratch);

/* A string as a C string to free(). Returns NULL if it holds NUL, or is not a string. */
char *json_to_text(struct slice string);

/* Appends `text` as a JSON string. Returns false if it had to put U+FFFD for bytes that are not UTF-8. */
bool json_quote(struct buf *out, struct slice text);

/* Appends JSON text with a space for each line break, which can only stand where a space will do. */
void json_append_on_one_line(struct buf *out, struct slice text);

/* Appends `"name":` to an object being written, after a comma if one is due. `name` needs no escapes. */
void json_key(struct buf *out, const char *name);

/* Appends a comma, unless the object or array being written is still empty. */
void json_comma(struct buf *out);

/* Begins an object or array, as the member `name`; or if that is NULL, as the next in an array. */
void json_open(struct buf *out, const char *name, char bracket);

/* Each appends one member. json_put_text() leaves out a NULL. */
void json_put_text(struct buf *out, const char *name, const char *text);
void json_put_number(struct buf *out, const char *name, int64_t number);
void json_put_raw(struct buf *out, const char *name, struct slice value);
void json_put_flag(struct buf *out, const char *name, bool value);
void json_put_list(struct buf *out, const char *name, const struct strlist *list);
void json_put_pair(struct buf *out, struct slice name, struct slice value);
void json_put_member(struct buf *out, const struct json_entry *member);

/* Appends a member for each NAME=value. */
void json_put_assignments(struct buf *out, const struct strlist *assignments);
