/* What only a `k8s` sandbox has. */
#pragma once

#include "base/strlist.h"

#include <stdint.h>

#define NETWORK_NONE "none"
#define NETWORK_CLUSTER "cluster"

/* Each is a list of name=quantity. */
struct resources {
    struct strlist requests;
    struct strlist limits; /* but for memory and CPU, which a spec has in fields of their own */
};

struct pod_options {
    char *namespace;       /* NULL for that of the credentials */
    char *kubeconfig_path; /* NULL for the worker's own pod's credentials, or else the user's file */
    char *service_account;
    bool mounts_token;
    struct strlist image_pull_secrets;
    struct resources resources;
    struct strlist node_selector; /* name=value */
    char *tolerations;            /* a JSON array, or NULL */
    double schedule_timeout_seconds;
    double start_timeout_seconds;
    double lease_seconds;
};
