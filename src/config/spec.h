/* How to make a sandbox: an executor and its options, with every default filled in. */
#pragma once

#include "base/encoding.h"
#include "base/strlist.h"
#include "config/pod_options.h"
#include "config/recipe.h"

#define SESSION_PLACEHOLDER "{session}"

enum executor {
    EXECUTOR_DOCKER,
    EXECUTOR_K8S,
    EXECUTOR_LOCAL,
    EXECUTOR_QWORKER
};
enum mode {
    MODE_WARM,
    MODE_CLEAN,
    MODE_EPHEMERAL,
    MODE_NONE /* there is no sandbox here; it has no name */
};
enum pull_policy {
    PULL_MISSING,
    PULL_ALWAYS,
    PULL_NEVER
};

enum {
    GPUS_ALL = -1
};

/* At most one of the two is set. */
struct gpus {
    int64_t count; /* or GPUS_ALL */
    struct strlist ids;
};

/* Immutable and counted: containers outlive the policy that asked for them. */
struct spec {
    unsigned references;
    char digest[DIGEST_TEXT_SIZE]; /* equal for specs that can share containers */
    enum executor executor;
    struct spec *pattern; /* if spec_for_session() made this: the one that owns all but `volumes` */

    struct remote *remote; /* for `qworker`, which uses nothing below; otherwise NULL */

    /* For every sandbox. `local` is always MODE_WARM, with no spares. */
    enum mode mode;
    bool for_session; /* then the mode is MODE_WARM, and there is a `workdir` */
    char *workdir;    /* NULL for an empty directory of the call's own; if relative, a temporary one */
    double session_ttl_seconds;
    struct strlist env;            /* NAME=value */
    struct strlist shell;          /* the words before a command string */
    struct strlist worker_command; /* argv; empty for none */
    struct strlist preload;        /* Python modules */
    double idle_ttl_seconds;
    int64_t max_containers; /* at most the worker's */
    int64_t spares;
    int64_t calls_per_container; /* 1 unless MODE_WARM */
    int64_t max_output_bytes;

    /* For containers. With `container_id`, only `docker_host` and `user` apply, and that may be NULL. */
    char *container_id;
    char *image; /* what they run: if `recipe` has a base, that or the image built on it */
    struct recipe recipe;
    enum pull_policy pull_policy;
    char *docker_host; /* unix:// or tcp://; NULL for the user's Docker context */
    char *network_mode;
    char *user;
    char *runtime; /* NULL for the engine's default */
    struct gpus gpus;
    int64_t memory_bytes; /* 0 for no limit, as for the next two */
    int64_t nano_cpus;
    int64_t pids_limit;
    bool read_only; /* always true for MODE_CLEAN */
    struct strlist cap_drop;
    struct strlist security_opt;
    struct strlist volumes; /* source:/target:ro or source:/target:rw */
    struct strlist labels;  /* name=value */
    struct strlist tmpfs;   /* /target:options, where options may be empty */

    struct pod_options pod;
};

struct spec *spec_ref(struct spec *spec);
void spec_unref(struct spec *spec);

const char *executor_name(enum executor executor);
const char *mode_name(enum mode mode);

/* For a spec that makes containers. */
static inline bool spec_is_offline(const struct spec *spec)
{
    return strcmp(spec->network_mode, NETWORK_NONE) == 0;
}

/* Whether a call can change anything but its own sandbox. */
bool spec_reaches_outside(const struct spec *spec);

/* Whether a volume's source has SESSION_PLACEHOLDER, so that only spec_for_session() can make it run. */
bool spec_needs_session(const struct spec *spec);

/* Returns a reference to the spec of the session `name`, which is `pattern` unless that needs a session. */
struct spec *spec_for_session(struct spec *pattern, const char *name);

bool spec_has_workdir_on_volume(const struct spec *spec);

/* Whether a volume shows this file of the worker's host, were the engine on the same one. */
bool spec_mounts_host_path(const struct spec *spec, const char *path);

/* A path up to the next colon, without slashes at its end. */
struct slice mount_point(const char *from_target);

/* Whether `path` is `directory` or lies under it, by their names alone. */
bool path_is_within(const char *path, struct slice directory);

/* The bytes that `size=` gives among a tmpfs's options; 0 if there is no such number. */
int64_t tmpfs_size(const char *options);

/* These take an item of `volumes`. The first returns a string to free(). */
char *volume_for_session(const char *volume, const char *name);

static inline struct slice volume_target(const char *volume)
{
    return mount_point(strchr(volume, ':') + 1);
}

static inline bool volume_is_writable(const char *volume)
{
    return strcmp(strrchr(volume, ':'), ":rw") == 0;
}

static inline bool volume_is_per_session(const char *volume)
{
    return strstr(volume, SESSION_PLACEHOLDER);
}
