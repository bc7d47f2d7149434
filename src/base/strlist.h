/* An owned list of C strings. A zeroed struct is an empty list. Once it has an item, `items` ends
 * with NULL, as an argv does. */
#pragma once

#include "base/memory.h"

#include <stdbool.h>

struct strlist {
    char **items;
    size_t count;
};

#define AUTO_STRLIST CLEANUP(strlist_free)

void strlist_free(struct strlist *list);
void strlist_add(struct strlist *list, const char *text);

/* Like strlist_add(), but takes over a string from malloc(). */
void strlist_adopt(struct strlist *list, char *text);

/* Adopts `text` unless it is NULL, and returns it. For a list that is only there to free its strings. */
const char *strlist_keep(struct strlist *list, char *text);

bool strlist_has(const struct strlist *list, const char *text);
