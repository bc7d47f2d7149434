#include "config/suggest.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

enum {
    COMPARED_BYTES = 64,
    PART_DISTANCE = 2 /* of a name from one that holds it, as `network_mode` holds `network` */
};

/* Levenshtein's, ignoring case. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t width = strnlen(b, COMPARED_BYTES);
    size_t row[COMPARED_BYTES + 1];

    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < COMPARED_BYTES && a[i]; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < width; j++) {
            size_t replaced = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j]));

            diagonal = row[j + 1];
            row[j + 1] = MIN(replaced, MIN(row[j], row[j + 1]) + 1);
        }
    }
    return row[width];
}

static bool is_part_of(const char *part, const char *whole)
{
    return strlen(part) >= 3 && strcasestr(whole, part);
}

void suggestion_offer(struct suggestion *suggestion, const char *valid)
{
    size_t distance = edit_distance(suggestion->wrong, valid);

    if (is_part_of(suggestion->wrong, valid) || is_part_of(valid, suggestion->wrong))
        distance = MIN(distance, PART_DISTANCE);
    if (!suggestion->nearest || distance < suggestion->distance) {
        suggestion->nearest = valid;
        suggestion->distance = distance;
    }
}

bool suggestion_is_close(const struct suggestion *suggestion)
{
    return suggestion->nearest && suggestion->distance <= MAX(PART_DISTANCE, strlen(suggestion->wrong) / 3);
}
