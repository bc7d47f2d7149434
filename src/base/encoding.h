/* Base64, SHA-256 and HMAC, on libcrypto. */
#pragma once

#include "base/buf.h"

enum {
    DIGEST_TEXT_SIZE = 65,
    SIGNATURE_TEXT_SIZE = 45,
};

void base64_encode(struct buf *out, struct slice bytes);

/* White space is ignored. Returns false if `text` is not padded base64. */
bool base64_decode(struct buf *out, struct slice text);

/* SHA-256, as a C string of hexadecimal digits. */
void digest_text(char out[DIGEST_TEXT_SIZE], struct slice bytes);

/* HMAC-SHA256 of `head` followed by `body`, as a C string in base64. */
void signature_text(char out[SIGNATURE_TEXT_SIZE], struct slice key, struct slice head, struct slice body);
