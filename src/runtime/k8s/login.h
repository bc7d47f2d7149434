/* The credentials for a cluster's API, kept fresh: a token's file is rotated, and a plugin's answer expires.
 */
#pragma once

#include "runtime/k8s/kubeconfig.h"
#include "runtime/program.h"

struct login {
    struct loop *loop;
    const struct kubeconfig *config;

    struct endpoint endpoint; /* with the client's certificate, if there is one */
    char *header;             /* "Authorization: ...", or NULL */

    char *cert_pem, *key_pem; /* from the plugin */
    int64_t expires_at_us;    /* on the wall clock */
    struct program *plugin;
    struct timer *upkeep;
    struct deferred done;
    bool is_awaited;
    struct error failure; /* of the last attempt; its kind is ERROR_NONE if that succeeded */
};

/* `done` is called once for each login_renew(). */
void login_open(struct login *login, struct loop *loop, const struct kubeconfig *config, loop_callback *done,
                void *context);
void login_close(struct login *login);

/* Gets new credentials, unless a plugin's are still good and have not been refused. */
void login_renew(struct login *login);
void login_note_refusal(struct login *login);
