/* Names that no other process will choose. They are not secrets. */
#pragma once

/* Returns `prefix`, the separator and 16 random hexadecimal digits, to free(). */
char *random_name(const char *prefix, char separator);
