#include "worker/notice.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/json.h"

#include <math.h>
#include <openssl/crypto.h>

/* The seal follows this, and covers all that follows the seal. That begins with a quote, as nothing does that
 * is signed for a receiver, so neither signature can pass for the other. */
#define OPENING "{\"webhook_notice\":\""
#define RESULT_KEY ",\"result\":"
#define LATEST_MS 1e15

enum {
    SEALED_FROM = sizeof(OPENING) - 1 + SIGNATURE_TEXT_SIZE - 1
};

bool notice_is(struct slice envelope)
{
    return slice_starts_with(envelope, SLICE(OPENING));
}

void notice_write(struct buf *envelope, const struct notice *notice, struct slice key)
{
    size_t start = envelope->size;
    char seal[SIGNATURE_TEXT_SIZE];

    buf_printf(envelope, "%-*s\"", SEALED_FROM, OPENING);
    json_put_text(envelope, "id", notice->id);
    json_put_text(envelope, "url", notice->url);
    json_put_number(envelope, "finished_at_ms", notice->finished_wall_us / US_PER_MS);
    buf_append_text(envelope, RESULT_KEY);
    buf_append(envelope, notice->result);
    buf_append_byte(envelope, '}');
    signature_text(seal, key, SLICE(""), slice_after(buf_slice(envelope), start + SEALED_FROM));
    memcpy(envelope->data + start + strlen(OPENING), seal, sizeof(seal) - 1);
}

static bool is_sealed(struct slice envelope, struct slice key)
{
    char seal[SIGNATURE_TEXT_SIZE];

    if (key.size == 0 || envelope.size <= SEALED_FROM || envelope.data[SEALED_FROM] != '"')
        return false;
    signature_text(seal, key, SLICE(""), slice_after(envelope, SEALED_FROM));
    return CRYPTO_memcmp(seal, envelope.data + strlen(OPENING), sizeof(seal) - 1) == 0;
}

/* The result is not parsed: it may be nested as deeply as JSON is allowed to be. */
static bool read_members(struct notice *notice, struct slice envelope, struct error *err)
{
    const char *result_key = memmem(envelope.data, envelope.size, RESULT_KEY, strlen(RESULT_KEY));
    AUTO_BUF struct buf heading = {0};
    struct slice object;

    if (!result_key)
        return false;
    buf_append(&heading, slice_head(envelope, (size_t)(result_key - envelope.data)));
    notice->result = slice_after(slice_head(envelope, envelope.size - 1), heading.size + strlen(RESULT_KEY));
    buf_append_byte(&heading, '}');
    if (!json_parse(buf_slice(&heading), &object, err))
        return false;

    struct slice finished_ms = json_get(object, "finished_at_ms");

    notice->id = json_to_text(json_get(object, "id"));
    notice->url = json_to_text(json_get(object, "url"));
    if (!notice->id || !notice->url || json_type(finished_ms) != JSON_NUMBER)
        return false;
    notice->finished_wall_us = (int64_t)fmin(fmax(json_number(finished_ms), 0), LATEST_MS) * US_PER_MS;
    return !strpbrk(notice->id, "\r\n");
}

void notice_free(struct notice *notice)
{
    free(notice->id);
    free(notice->url);
}

/* Receivers know the key too, so even what is sealed is read with care. */
bool notice_read(struct notice *notice, struct slice envelope, struct slice key, struct error *err)
{
    *notice = (struct notice){0};
    return (is_sealed(envelope, key) && read_members(notice, envelope, err)) ||
           error_set(
               err, ERROR_FORBIDDEN,
               "the notice was not sealed with this worker's `webhooks.secret`: give all the workers of a "
               "queue the same one");
}
