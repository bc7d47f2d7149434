/* Where a cluster's API is, and how to log in there. */
#pragma once

#include "base/strlist.h"
#include "net/stream.h"

struct kubeconfig {
    const char *server;    /* the URL, for messages */
    const char *authority; /* its host and port */
    const char *prefix;    /* of every path */
    struct endpoint endpoint;
    const char *namespace;

    /* Any of these may be missing. */
    const char *token;
    const char *token_file;
    struct strlist plugin;     /* a program that prints an ExecCredential */
    struct strlist plugin_env; /* all of its environment */

    struct strlist strings; /* owns the others */
};

/* Reads the current context of the file at `path`. If that is NULL, takes the files in KUBECONFIG, or else
 * the service account of the pod that this is, or else ~/.kube/config. Call kubeconfig_free() even if this
 * fails. */
bool kubeconfig_load(struct kubeconfig *config, const char *path, struct error *err);
void kubeconfig_free(struct kubeconfig *config);

/* Returns a file's content without white space at its end, to free(). */
char *kubeconfig_read_word(const char *path, struct error *err);
