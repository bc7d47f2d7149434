#include "config/glob.h"

#include <stdint.h>
#include <string.h>

/* Takes one code point off the front. Lenient, for a JSON name may hold lone surrogates. */
static uint32_t take_character(const char **text)
{
    const unsigned char *at = (const unsigned char *)*text;
    uint32_t character = *at++;

    if (character >= 0xC0) {
        int more = character >= 0xF0 ? 3 : character >= 0xE0 ? 2 : 1;

        for (character &= 0x3FU >> more; more > 0 && (*at & 0xC0) == 0x80; more--)
            character = character << 6 | (*at++ & 0x3F);
    }
    *text = (const char *)at;
    return character;
}

/* The `]` that closes the set at `open`; the first member may itself be one. NULL if there is none. */
static const char *find_set_end(const char *open)
{
    const char *first = open + (open[1] == '!' ? 2 : 1);

    return *first ? strchr(first + 1, ']') : NULL;
}

static bool set_has(const char *at, const char *end, uint32_t character)
{
    bool negated = *at == '!';
    bool is_empty = true;
    bool found = false;

    for (at += negated; at < end;) {
        uint32_t low = take_character(&at);
        uint32_t high = low;
        bool is_range = *at == '-' && at + 1 < end;

        if (is_range) {
            at++;
            high = take_character(&at);
        }
        if (low > high)
            continue;

        /* Python drops reversed ranges before it looks for the `!`, so [z-a!b] is [!b]. */
        if (is_empty && !negated && low == '!') {
            negated = true;
            found = is_range && (character == '-' || character == high);
        } else {
            found = found || (character >= low && character <= high);
        }
        is_empty = false;
    }
    return found != negated;
}

/* Matches one character against the item at the front of the pattern, which is not a star, and takes both. */
static bool take_match(const char **pattern, const char **name)
{
    uint32_t character = take_character(name);
    const char *item = *pattern;
    const char *set_end = *item == '[' ? find_set_end(item) : NULL;

    if (set_end) {
        *pattern = set_end + 1;
        return set_has(item + 1, set_end, character);
    }
    return *item && (take_character(pattern) == character || *item == '?');
}

bool glob_has_wildcard(const char *pattern)
{
    return strpbrk(pattern, "*?[");
}

/* On a mismatch only the latest star needs to take more: whatever an earlier one could take, it can too. */
bool glob_match(const char *pattern, const char *name)
{
    const char *after_star = NULL;
    const char *star_reach = NULL;

    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_reach = name;
            if (!*pattern)
                return true;
        } else if (!take_match(&pattern, &name)) {
            if (!after_star)
                return false;
            take_character(&star_reach);
            pattern = after_star;
            name = star_reach;
        }
    }
    return !pattern[strspn(pattern, "*")];
}
