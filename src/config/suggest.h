/* "Did you mean": finds the valid name that is nearest to a wrong one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Start with {.wrong = name}, and offer each valid name. Strings are borrowed. */
struct suggestion {
    const char *wrong;
    const char *nearest; /* NULL until a name is offered */
    size_t distance;
};

void suggestion_offer(struct suggestion *suggestion, const char *valid);

/* Whether the nearest name is near enough to be what was meant. */
bool suggestion_is_close(const struct suggestion *suggestion);
