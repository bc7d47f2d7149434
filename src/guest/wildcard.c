#include "guest/wildcard.h"

#include <fnmatch.h>
#include <string.h>

enum {
    MAX_CHOICES = 256
};

/* The first comma or closing brace that is not escaped or inside further braces, or else the end. */
static const char *end_of_choice(const char *at)
{
    for (unsigned depth = 0; *at && (depth > 0 || (*at != ',' && *at != '}')); at++) {
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '{')
            depth++;
        else if (*at == '}')
            depth--;
    }
    return at;
}

/* Finds the first pair of braces with a comma in it. As in a shell, others stand for themselves. */
static const char *find_group(const char *at, const char **end)
{
    for (; *at; at++) {
        if (*at == '\\' && at[1]) {
            at++;
        } else if (*at == '{' && *(*end = end_of_choice(at + 1)) == ',') {
            while (**end == ',')
                *end = end_of_choice(*end + 1);
            if (**end == '}')
                return at;
        }
    }
    return NULL;
}

bool wildcard_expand(struct strlist *choices, const char *pattern, struct error *err)
{
    AUTO_STRLIST struct strlist pending = {0};

    strlist_add(&pending, pattern);
    for (size_t i = 0; i < pending.count; i++) {
        const char *text = pending.items[i];
        const char *end = NULL;
        const char *group = find_group(text, &end);

        if (!group)
            strlist_add(choices, text);
        for (const char *at = group, *next; at && at != end; at = next) {
            next = end_of_choice(at + 1);
            strlist_adopt(&pending, mem_format("%.*s%.*s%s", (int)(group - text), text, (int)(next - at - 1),
                                               at + 1, end + 1));
            if (pending.count > 2 * MAX_CHOICES)
                return error_set(err, ERROR_BAD_ENVELOPE, "the braces in a name give more than %d choices",
                                 MAX_CHOICES);
        }
    }
    return true;
}

bool wildcard_matches(const struct strlist *choices, const char *name, int flags)
{
    for (size_t i = 0; i < choices->count; i++)
        if (fnmatch(choices->items[i], name, flags) == 0)
            return true;
    return false;
}
