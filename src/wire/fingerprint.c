#include "wire/fingerprint.h"

#include "base/json.h"

/* Each level costs another pass over the text. */
enum {
    LEVELS = 4
};

struct member {
    struct slice key;
    struct slice value;
};

static int compare_members(const void *left, const void *right)
{
    struct slice a = ((const struct member *)left)->key;
    struct slice b = ((const struct member *)right)->key;

    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return memcmp(a.data, b.data, a.size) ?: (a.data > b.data) - (a.data < b.data);
}

static void put_value(struct buf *out, struct slice value, int levels);

static void put_object(struct buf *out, struct slice object, int levels)
{
    AUTO_BUF struct buf list = {0};

    for (struct json_entry entry = json_entries(object); json_next(&entry);)
        buf_append(&list, (struct slice){(const char *)&(struct member){entry.key, entry.value},
                                         sizeof(struct member)});

    struct member *members = (struct member *)(void *)buf_text(&list);
    size_t count = list.size / sizeof(*members);

    qsort(members, count, sizeof(*members), compare_members);
    for (size_t i = 0; i < count; i++) {
        buf_append(out, members[i].key);
        put_value(out, members[i].value, levels);
    }
}

static void put_value(struct buf *out, struct slice value, int levels)
{
    enum json_type type = json_type(value);

    if (levels == 0 || !(type & (JSON_OBJECT | JSON_ARRAY))) {
        buf_append(out, value);
    } else if (type == JSON_OBJECT) {
        buf_append_byte(out, '{');
        put_object(out, value, levels - 1);
    } else {
        buf_append_byte(out, '[');
        for (struct json_entry entry = json_entries(value); json_next(&entry);)
            put_value(out, entry.value, levels - 1);
    }
    buf_append_byte(out, ';');
}

void envelope_fingerprint(const struct envelope *envelope, char out[DIGEST_TEXT_SIZE])
{
    const char *names[] = {envelope->tool, envelope->import_path, envelope->method_name, envelope->executor,
                           envelope->session_id};
    AUTO_BUF struct buf text = {0};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        buf_append_text(&text, names[i]);
        buf_append_byte(&text, '\0');
    }
    put_value(&text, envelope->init_kwargs, LEVELS);
    put_value(&text, envelope->arguments, LEVELS);
    digest_text(out, buf_slice(&text));
}
