/* The types of setting that any table may use. */
#include "base/strlist.h"
#include "config/setting.h"
#include "config/suggest.h"

#include <ctype.h>
#include <math.h>

static bool check_range(const struct setting *setting, const struct node *node, double *number,
                        const char *what, struct error *err)
{
    if (setting->zero_is_unlimited && (*number == 0 || *number == -1)) {
        *number = 0;
        return true;
    }
    return (*number >= setting->lowest && *number <= setting->highest) ||
           node_fail(node, err, "must be %s from %.15g to %.15g%s", what, setting->lowest, setting->highest,
                     setting->zero_is_unlimited ? ", or 0 for no limit" : "");
}

static bool store_whole(const struct setting *setting, const struct node *node, double number,
                        const char *what, int64_t *field, struct error *err)
{
    if (number != floor(number))
        number = NAN; /* which is in no range */
    if (!check_range(setting, node, &number, what, err))
        return false;
    *field = (int64_t)number;
    return true;
}

static bool read_integer(const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    return node_expect_scalar(node, JSON_NUMBER, err) &&
           store_whole(setting, node, strtod(node->text, NULL), "a whole number", field, err);
}

static void write_integer(UNUSED const struct setting *setting, const void *field,
                          UNUSED enum secrets secrets, struct buf *out)
{
    buf_append_number(out, *(const int64_t *)field);
}

const struct setting_type setting_integer = {read_integer, write_integer, NULL};

bool setting_parse_size(const char *text, double *bytes)
{
    static const char units[] = "kmgt";
    char *rest;

    *bytes = strtod(text, &rest);
    if (rest == text || rest != text + strspn(text, "-0123456789."))
        return false;
    rest += *rest == ' ';

    const char *unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;

    if (unit) {
        *bytes = ceil(ldexp(*bytes, 10 * (int)(unit - units + 1)));
        rest += rest[1] == 'i' ? 2 : 1;
    }
    return !*rest || strcasecmp(rest, "b") == 0;
}

static bool read_bytes(const struct setting *setting, const struct node *node, void *field, struct error *err)
{
    double bytes;

    if (!node_expect(node, JSON_NUMBER | JSON_STRING, err))
        return false;
    if (node->type == JSON_NUMBER)
        bytes = strtod(node->text, NULL);
    else if (!setting_parse_size(node->text, &bytes))
        return node_fail(node, err,
                         "must be a number of bytes, or a size like \"64k\", \"512m\" or \"1.5g\"");
    return store_whole(setting, node, bytes, "a size like \"512m\", or a number of bytes,", field, err);
}

const struct setting_type setting_bytes = {read_bytes, write_integer, NULL};

static bool read_seconds(const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    if (!node_expect_scalar(node, JSON_NUMBER, err))
        return false;
    *(double *)field = strtod(node->text, NULL);
    return check_range(setting, node, field, "a number of seconds", err);
}

static void write_seconds(UNUSED const struct setting *setting, const void *field,
                          UNUSED enum secrets secrets, struct buf *out)
{
    buf_printf(out, "%.15g", *(const double *)field);
}

const struct setting_type setting_seconds = {read_seconds, write_seconds, NULL};

static bool read_boolean(UNUSED const struct setting *setting, const struct node *node, void *field,
                         struct error *err)
{
    if (!node_expect_scalar(node, JSON_BOOL, err))
        return false;
    *(bool *)field = strstr(node->text, "true"); /* a variable may have space around it */
    return true;
}

static void write_boolean(UNUSED const struct setting *setting, const void *field,
                          UNUSED enum secrets secrets, struct buf *out)
{
    buf_append_text(out, *(const bool *)field ? "true" : "false");
}

const struct setting_type setting_boolean = {read_boolean, write_boolean, NULL};

const char *choice_name(const struct choice *choices, int value)
{
    while (choices->name && choices->value != value)
        choices++;
    return choices->name;
}

static bool read_choice(const struct setting *setting, const struct node *node, void *field,
                        struct error *err)
{
    struct suggestion suggestion = {.wrong = node->text};
    AUTO_BUF struct buf names = {0};

    if (!node_expect(node, JSON_STRING, err))
        return false;
    for (const struct choice *choice = setting->choices; choice->name; choice++) {
        if (strcasecmp(choice->name, node->text) == 0) {
            *(int *)field = choice->value;
            return true;
        }
        if (choice_name(setting->choices, choice->value) == choice->name) {
            suggestion_offer(&suggestion, choice->name);
            buf_printf(&names, "%s%s", names.size > 0 ? ", " : "", choice->name);
        }
    }
    if (suggestion_is_close(&suggestion))
        buf_printf(&names, ": did you mean `%s`?", suggestion.nearest);
    return node_fail(node, err, "must be one of %s", buf_text(&names));
}

static void write_choice(const struct setting *setting, const void *field, UNUSED enum secrets secrets,
                         struct buf *out)
{
    json_quote(out, slice_of(choice_name(setting->choices, *(const int *)field)));
}

const struct setting_type setting_choice = {read_choice, write_choice, NULL};

bool setting_read_text(UNUSED const struct setting *setting, const struct node *node, void *field,
                       struct error *err)
{
    if (!node_expect(node, JSON_STRING, err))
        return false;

    size_t length = strlen(node->text);

    if (length == 0)
        return node_fail(node, err, "must not be empty");
    if (node->text[0] == ' ' || node->text[length - 1] == ' ')
        return node_fail(node, err, "must not begin or end with a space");
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)node->text[i]))
            return node_fail(node, err, "must not hold a line break or other control character");
    *(char **)field = mem_strdup(node->text);
    return true;
}

void setting_write_text(UNUSED const struct setting *setting, const void *field, UNUSED enum secrets secrets,
                        struct buf *out)
{
    const char *text = *(char *const *)field;

    if (text)
        json_quote(out, slice_of(text));
    else
        buf_append_text(out, "null");
}

void setting_write_secret(const struct setting *setting, const void *field, enum secrets secrets,
                          struct buf *out)
{
    if (secrets == SECRETS_HIDDEN && *(char *const *)field)
        json_quote(out, SLICE(SETTING_HIDDEN));
    else
        setting_write_text(setting, field, secrets, out);
}

void setting_release_text(void *field)
{
    free(*(char **)field);
}

const struct setting_type setting_text = {setting_read_text, setting_write_text, setting_release_text};

bool setting_read_list(UNUSED const struct setting *setting, const struct node *node, void *field,
                       struct error *err)
{
    if (!node_expect(node, JSON_ARRAY, err))
        return false;
    NODE_FOREACH(item, node) {
        if (!node_expect(item, JSON_STRING, err))
            return false;
        strlist_add(field, item->text);
    }
    return true;
}

void setting_write_list(UNUSED const struct setting *setting, const void *field, UNUSED enum secrets secrets,
                        struct buf *out)
{
    const struct strlist *list = field;

    buf_append_byte(out, '[');
    for (size_t i = 0; i < list->count; i++) {
        json_comma(out);
        json_quote(out, slice_of(list->items[i]));
    }
    buf_append_byte(out, ']');
}

void setting_release_list(void *field)
{
    strlist_free(field);
}

const struct setting_type setting_list = {setting_read_list, setting_write_list, setting_release_list};
