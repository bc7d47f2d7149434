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

static struct slice without_white_space(struct slice text, struct buf *scratch)
{
    if (!slice_has(text, '\n') && !slice_has(text, '\r') && !slice_has(text, ' ') && !slice_has(text, '\t'))
        return text;

    char *room = buf_reserve(scratch, text.size);
    size_t size = 0;

    for (const char *at = text.data; at < text.data + text.size; at++)
        if (*at != '\n' && *at != '\r' && *at != ' ' && *at != '\t')
            room[size++] = *at;
    return (struct slice){room, size};
}

bool base64_decode(struct buf *out, struct slice text)
{
    AUTO_BUF struct buf scratch = {0};
    size_t padding = 0;

    text = without_white_space(text, &scratch);
    while (padding < MIN(text.size, 2) && text.data[text.size - 1 - padding] == '=')
        padding++;

    /* libcrypto reads '=' as a zero wherever it stands. Its decoder that knows better is far slower. */
    if (text.size % 4 != 0 || text.size > INT_MAX || slice_has(slice_head(text, text.size - padding), '='))
        return false;

    size_t size = text.size / 4 * 3;
    unsigned char *room = (unsigned char *)buf_reserve(out, size);

    if (size > 0 && EVP_DecodeBlock(room, (const unsigned char *)text.data, (int)text.size) != (int)size)
        return false;
    buf_commit(out, size - padding);
    return true;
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
