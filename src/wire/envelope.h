/* A request, as its sender wrote it. */
#pragma once

#include "base/encoding.h"
#include "base/error.h"

enum {
    ENVELOPE_MAX_NAME_BYTES = 1024,
    DEFAULT_TIMEOUT_SECONDS = 300,
};

/* Slices point into the text that was parsed. Strings are owned, and NULL when absent. */
struct envelope {
    struct slice json;
    struct slice arguments;   /* an object; "{}" when absent */
    struct slice init_kwargs; /* an object, or absent */
    char *tool;
    char *import_path;
    char *method_name;
    char *executor;
    char *job_id;
    char *reply_to;
    char *tenant;
    char *user;
    char *session_id;
    char *idempotency_key;
    char *webhook;
    char *traceparent;      /* in W3C form */
    double timeout_seconds; /* 0 when absent */
    double cpu_seconds;     /* likewise */
    int64_t expires_at_us;  /* wall clock; 0 when absent */
    bool has_version;
    bool streams;
};

/* Fails with ERROR_BAD_ENVELOPE. Even then `job_id` and `reply_to` are set if they could be read, so
 * that the refusal finds its way back. Call envelope_free() either way. */
bool envelope_parse(struct envelope *envelope, struct slice text, struct error *err);
void envelope_free(struct envelope *envelope);

/* The trace id within `traceparent`; empty if there is none. */
struct slice envelope_trace_id(const struct envelope *envelope);

/* A digest of a name that the caller chose, which is another for each tenant and user. */
void envelope_scope_name(const struct envelope *envelope, const char *name, char out[DIGEST_TEXT_SIZE]);
