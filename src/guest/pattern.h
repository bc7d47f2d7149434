/* Regular expressions in Perl's syntax, matched against lines of UTF-8. Malformed bytes match nothing. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

enum pattern_flag {
    PATTERN_IGNORE_CASE = 1 << 0,
    PATTERN_LITERAL = 1 << 1, /* no character is special */
};

struct pattern;

/* Fails with ERROR_BAD_ENVELOPE, saying what is wrong and where. */
struct pattern *pattern_new(struct slice source, unsigned flags, struct error *err);

/* Takes NULL too. */
void pattern_free(struct pattern *pattern);

/* Gives the first line of `text` that has a match, with its line end, which the pattern does not see. The
 * slice is empty if there is none. Fails with ERROR_TOOL_ERROR if a line takes too much backtracking. */
bool pattern_find_line(struct pattern *pattern, struct slice text, struct slice *line, struct error *err);
