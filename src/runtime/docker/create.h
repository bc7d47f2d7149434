/* The request that creates a container for a spec, and the meaning of the engine's warnings. No I/O. */
#pragma once

#include "base/error.h"
#include "config/spec.h"

#define LABEL_MANAGED "toolq.managed"

struct create_request {
    const struct spec *spec;
    const char *worker;
    const char *rule;
    unsigned cores; /* of the engine's host */
    bool image_has_work;
    const char *depot; /* where the engine's host has what would otherwise be uploaded, or NULL */
};

/* The spec's `env` is left out, for whoever can inspect the container would see it. */
void create_write_body(struct buf *out, const struct create_request *request);

/* Fails if a warning means that the container is not what the spec asks for. */
bool create_accept_warning(const struct spec *spec, const char *warning, struct error *err);

/* Adds the way out, if the engine would not create or start a container for want of what the spec asks. */
void create_explain_refusal(const struct spec *spec, struct error *err);
