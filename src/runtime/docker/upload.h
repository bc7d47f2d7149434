/* Tar archives for the engine: the files that go into a container before its start, and into a build. */
#pragma once

#include "base/buf.h"
#include "base/error.h"
#include "config/spec.h"

#define UPLOAD_DIRECTORY "/.toolq"
#define UPLOAD_HOSTS "hosts"
#define UPLOAD_GUEST "bin/toolq-guest"

/* The name and address by which a container with no network knows itself. */
#define ISOLATED_HOSTNAME "sandbox"
#define ISOLATED_ADDRESS "127.0.1.1"
#define ISOLATED_HOSTS                                                                                       \
    "127.0.0.1\tlocalhost\n"                                                                                 \
    "::1\tlocalhost ip6-localhost ip6-loopback\n" ISOLATED_ADDRESS "\t" ISOLATED_HOSTNAME "\n"

enum upload_kind {
    UPLOAD_TO_ROOT,
    UPLOAD_TO_VOLUME,  /* a read-only root refuses uploads, so UPLOAD_DIRECTORY is an anonymous volume */
    UPLOAD_WITH_HOSTS, /* to the root of a container whose networking the engine skips, /etc/hosts included */
    UPLOAD_KINDS,
};

struct uploads {
    struct buf archives[UPLOAD_KINDS];
};

/* Whether ISOLATED_HOSTS in /etc/hosts is all that the container would get from the engine's networking. */
bool upload_hosts_suits(const struct spec *spec);

enum upload_kind upload_kind_for(const struct spec *spec);

/* The directory to unpack an archive in. */
const char *upload_destination(enum upload_kind kind);

/* Each archive is built when it is first asked for. Returns NULL if that fails. */
const struct buf *upload_archive(struct uploads *uploads, enum upload_kind kind, struct error *err);

void uploads_free(struct uploads *uploads);

/* Fills the empty `out` with the guest alone, under `name`. */
bool upload_pack_guest(struct buf *out, const char *name, struct error *err);

/* Fills the empty `out` with the context of a build. */
bool upload_pack_dockerfile(struct buf *out, struct slice dockerfile, struct error *err);
