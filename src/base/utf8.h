#pragma once

#include "base/buf.h"

#define UTF8_REPLACEMENT "\xEF\xBF\xBD"

/* Looks at the character that starts `text`, which is not empty, and returns its length. If it is
 * malformed, returns minus the number of bytes that one U+FFFD stands for. */
int utf8_measure(struct slice text);

/* How many bytes come before the first malformed character. */
size_t utf8_valid_size(struct slice text);
bool utf8_is_valid(struct slice text);

/* For text that was cut: leaves out a character that has lost its end, or one that has lost its start. */
struct slice utf8_without_stub(struct slice text);
struct slice utf8_without_remnant(struct slice text);

/* Writes a code point, and returns its end. A surrogate gets the three bytes that its number would have. */
char *utf8_put(char *to, uint32_t code_point);

/* Appends text that is safe to show on one line of a terminal or log: control characters and
 * malformed bytes become \xNN. */
void utf8_append_printable(struct buf *out, struct slice text);
