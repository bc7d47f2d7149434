/* The requests that create a container or an exec, and the meaning of the engine's warnings. No I/O. */
#pragma once

#include "runtime/runtime.h"

#define ROOT_USER "0:0"

struct create_request {
    const struct spec *spec;
    const char *worker;
    const char *rule;
    unsigned cores; /* of the engine's host */
    bool is_podman;
    bool image_has_work;
    const char *depot;    /* where the engine's host has what would otherwise be uploaded, or NULL */
    const char *shortcut; /* the path of a socket for the guest, or NULL */
    const char *hosts;    /* the path of a file to mount as /etc/hosts, or NULL */
};

/* The spec's `env` is left out, for whoever can inspect the container would see it. */
void create_write_body(struct buf *out, const struct create_request *request);

/* A container that runs `argv` on the volumes of the container `client`, and may change their owners. */
void create_write_helper(struct buf *out, const struct spec *spec, const char *client,
                         const struct strlist *argv);

struct exec_request {
    const struct strlist *argv;
    const char *user; /* NULL for the container's */
    bool has_input;
};

void create_write_exec(struct buf *out, const struct exec_request *request);

/* Fails if a warning means that the container is not what the spec asks for. */
bool create_accept_warning(const struct spec *spec, const char *warning, struct error *err);

/* Adds the way out, if the engine would not create or start a container for want of what the spec asks. */
void create_explain_refusal(const struct spec *spec, struct error *err);
