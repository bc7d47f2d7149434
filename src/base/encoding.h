/* Base64 and SHA-256, on libcrypto. */
#pragma once

#include "base/buf.h"

enum {
    DIGEST_TEXT_SIZE = 65
};

void base64_encode(struct buf *out, struct slice bytes);

/* Line breaks are allowed. Returns false if `text` is not padded base64. */
bool base64_decode(struct buf *out, struct slice text);

/* SHA-256, as a C string of hexadecimal digits. */
void digest_text(char out[DIGEST_TEXT_SIZE], struct slice bytes);
