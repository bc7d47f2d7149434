#include "base/strlist.h"

#include <string.h>

void strlist_free(struct strlist *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strlist){0};
}

void strlist_add(struct strlist *list, const char *text)
{
    strlist_adopt(list, mem_strdup(text));
}

void strlist_adopt(struct strlist *list, char *text)
{
    /* The array doubles whenever the count reaches a power of two. */
    if ((list->count & (list->count - 1)) == 0)
        list->items = mem_resize(list->items, 2 * list->count + 2, sizeof(char *));
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

const char *strlist_keep(struct strlist *list, char *text)
{
    if (text)
        strlist_adopt(list, text);
    return text;
}

bool strlist_has(const struct strlist *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}
