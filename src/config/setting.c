#include "config/setting.h"

#include "config/suggest.h"

const struct setting *settings_find(const struct setting *table, const char *name)
{
    for (; table->name; table++)
        if (strcmp(table->name, name) == 0)
            return table;
    return NULL;
}

static bool refuse_unknown(const struct setting *table, const struct node *member, struct error *err)
{
    struct suggestion suggestion = {.wrong = member->key};
    AUTO_BUF struct buf names = {0};

    for (; table->name; table++) {
        if (table->unsupported)
            continue;
        suggestion_offer(&suggestion, table->name);
        buf_printf(&names, "%s%s", names.size > 0 ? ", " : "", table->name);
    }
    if (suggestion_is_close(&suggestion))
        return node_fail(member, err, "is unknown: did you mean `%s`?", suggestion.nearest);
    return node_fail(member, err, "is unknown: the nearest name is `%s`, out of %s", suggestion.nearest,
                     buf_text(&names));
}

bool settings_check_keys(const struct setting *table, const struct node *object, struct error *err)
{
    if (object && !node_expect(object, JSON_OBJECT, err))
        return false;
    NODE_FOREACH(member, object) {
        const struct setting *setting = settings_find(table, member->key);

        if (!setting)
            return refuse_unknown(table, member, err);
        if (setting->unsupported && member->type != JSON_NULL)
            return node_fail(member, err, "is not supported by this version of toolq: remove it");
    }
    return true;
}

bool setting_read(const struct setting *setting, const struct node *node, void *target, struct error *err)
{
    void *field = (char *)target + setting->offset;

    if (!setting->type || (!node && !setting->fallback))
        return true;
    if (node)
        return setting->type->read(setting, node, field, err);

    AUTO_NODE struct node *fallback = node_parse(slice_of(setting->fallback), err);

    return fallback && setting->type->read(setting, fallback, field, err);
}

bool settings_read(const struct setting *table, const struct node *object, void *target, struct error *err)
{
    if (!settings_check_keys(table, object, err))
        return false;
    for (; table->name; table++)
        if (!setting_read(table, node_member(object, table->name), target, err))
            return false;
    return true;
}

void setting_write(const struct setting *setting, const void *source, enum secrets secrets, struct buf *out)
{
    if (!setting->type)
        return;
    json_key(out, setting->name);
    setting->type->write(setting, (const char *)source + setting->offset, secrets, out);
}

void settings_write(const struct setting *table, const void *source, enum secrets secrets, struct buf *out)
{
    for (; table->name; table++)
        setting_write(table, source, secrets, out);
}

void settings_release(const struct setting *table, void *target)
{
    for (; table->name; table++)
        if (table->type && table->type->release)
            table->type->release((char *)target + table->offset);
}
