#include "worker/hops.h"

#include "base/json.h"
#include "config/remote.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_HOPS = 8
};

static void make_mark(char mark[MARK_SIZE], const char *text)
{
    char digest[DIGEST_TEXT_SIZE];

    digest_text(digest, slice_of(text));
    snprintf(mark, MARK_SIZE, "%.*s", MARK_SIZE - 1, digest);
}

/* A local address names a different place on each host. */
static void mark_place(char mark[MARK_SIZE], const char *place)
{
    static const char *const local_signs[] = {"://127.", "://localhost", "://[::1]", "unix://"};
    char host[HOST_NAME_MAX + 1] = "";

    for (size_t i = 0; i < ARRAY_SIZE(local_signs); i++)
        if (strstr(place, local_signs[i]))
            gethostname(host, HOST_NAME_MAX);

    AUTO_FREE char *text = mem_format("%s %s", host, place);

    make_mark(mark, text);
}

void hop_init(struct hop *hop, const char *worker, const struct queue_config *queues, size_t queue_count,
              const struct remote *remote)
{
    *hop = (struct hop){0};
    make_mark(hop->worker, worker);
    mark_place(hop->target, remote->place);
    buf_printf(&hop->entry, "[\"%s\"", hop->worker);
    for (size_t i = 0; i < queue_count; i++) {
        AUTO_FREE char *place = queue_config_place(&queues[i]);
        char mark[MARK_SIZE];

        mark_place(mark, place);
        hop->is_own_queue |= strcmp(mark, hop->target) == 0;
        buf_printf(&hop->entry, ",\"%s\"", mark);
    }
    buf_printf(&hop->entry, ",\"%s\"]", hop->target);
}

void hop_free(struct hop *hop)
{
    buf_free(&hop->entry);
}

static bool repeats(const struct hop *hop, struct slice earlier)
{
    for (struct json_entry mark = json_entries(earlier); json_next(&mark);)
        if (json_string_is(mark.value, hop->worker) || json_string_is(mark.value, hop->target))
            return true;
    return false;
}

bool hop_check(const struct hop *hop, const struct envelope *envelope, const struct rule *rule,
               struct error *err)
{
    struct slice record = json_get(envelope->json, HOPS_MEMBER);
    bool loops = hop->is_own_queue;
    size_t count = 0;

    if (json_type(record) > JSON_NULL && json_type(record) != JSON_ARRAY)
        return error_set(err, ERROR_BAD_ENVELOPE, "`" HOPS_MEMBER "` is toolq's own record: leave it out");
    for (struct json_entry earlier = json_entries(record); count < MAX_HOPS && json_next(&earlier); count++)
        loops |= repeats(hop, earlier.value);
    if (loops)
        return error_set(err, ERROR_FORBIDDEN,
                         "the call is in a forwarding loop, which `%s` would continue to %s: give one of "
                         "the pools a rule that runs it",
                         rule->key, rule->spec->remote->place);
    return count < MAX_HOPS ||
           error_set(err, ERROR_FORBIDDEN,
                     "the call has been forwarded %d times, and `%s` would forward it again: shorten the "
                     "chain of pools",
                     MAX_HOPS, rule->key);
}

/* These have done their work at this pool, and would mislead the next. */
static bool stays_behind(struct slice key)
{
    static const char *const names[] = {"job_id", "reply_to", "executor", "webhook_callback_url",
                                        HOPS_MEMBER};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (json_string_is(key, names[i]))
            return true;
    return false;
}

void hop_write_envelope(const struct hop *hop, const struct envelope *envelope, const struct rule *rule,
                        struct buf *out)
{
    bool sets_timeout = rule->timeout_seconds > 0 &&
                        (envelope->timeout_seconds == 0 || envelope->timeout_seconds > rule->timeout_seconds);
    struct slice record = {0};

    buf_append_byte(out, '{');
    for (struct json_entry member = json_entries(envelope->json); json_next(&member);) {
        if (json_string_is(member.key, HOPS_MEMBER))
            record = member.value;
        if (!stays_behind(member.key) && !(sets_timeout && json_string_is(member.key, "timeout_seconds")))
            json_put_member(out, &member);
    }
    if (sets_timeout) {
        json_key(out, "timeout_seconds");
        buf_printf(out, "%.15g", rule->timeout_seconds);
    }
    json_put_raw(out, HOPS_MEMBER, SLICE("["));
    for (struct json_entry earlier = json_entries(record); json_next(&earlier);) {
        buf_append(out, earlier.value);
        buf_append_byte(out, ',');
    }
    buf_append(out, buf_slice(&hop->entry));
    buf_append(out, SLICE("]}"));
}
