#include "base/encoding.h"

#include <limits.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

void base64_encode(struct buf *out, struct slice bytes)
{
    unsigned char *room = (unsigned char *)buf_reserve(out, (bytes.size + 2) / 3 * 4 + 1);

    buf_commit(out, (size_t)EVP_EncodeBlock(room, (const unsigned char *)bytes.data, (int)bytes.size));
}

bool base64_decode(struct buf *out, struct slice text)
{
    /* libcrypto takes '-' for the end of a PEM block, and would drop the rest without a word. */
    if (text.size == 0 || text.size > INT_MAX || slice_has(text, '-'))
        return text.size == 0;

    unsigned char *room = (unsigned char *)buf_reserve(out, text.size / 4 * 3 + 3);
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    int body = 0;
    int tail = 0;

    if (!decoder)
        return false;
    EVP_DecodeInit(decoder);

    bool ok = EVP_DecodeUpdate(decoder, room, &body, (const unsigned char *)text.data, (int)text.size) >= 0 &&
              EVP_DecodeFinal(decoder, room + body, &tail) >= 0;

    EVP_ENCODE_CTX_free(decoder);
    if (ok)
        buf_commit(out, (size_t)body + (size_t)tail);
    return ok;
}

void digest_text(char out[DIGEST_TEXT_SIZE], struct slice bytes)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];

    SHA256((const unsigned char *)bytes.data, bytes.size, digest);
    for (size_t i = 0; i < sizeof(digest); i++)
        snprintf(out + 2 * i, 3, "%02x", digest[i]);
}

void signature_text(char out[SIGNATURE_TEXT_SIZE], struct slice key, struct slice head, struct slice body)
{
    EVP_PKEY *secret =
        EVP_PKEY_new_raw_private_key(EVP_PKEY_HMAC, NULL, (const unsigned char *)key.data, key.size);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    unsigned char mac[SHA256_DIGEST_LENGTH];
    size_t size = sizeof(mac);

    if (!secret || !signer || EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, secret) != 1 ||
        EVP_DigestSignUpdate(signer, head.data, head.size) != 1 ||
        EVP_DigestSignUpdate(signer, body.data, body.size) != 1 ||
        EVP_DigestSignFinal(signer, mac, &size) != 1)
        abort(); /* out of memory */
    EVP_MD_CTX_free(signer);
    EVP_PKEY_free(secret);
    EVP_EncodeBlock((unsigned char *)out, mac, sizeof(mac));
}
