# One non-recursive build. Each folder lists its own sources in a local.am.

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/src -I$(srcdir) $(DEPS_CFLAGS)
AM_CFLAGS = -std=gnu11 $(WARNING_CFLAGS) $(SANITIZER_CFLAGS)
LDADD = libtoolq.a $(DEPS_LIBS) -lm

bin_PROGRAMS = toolq
toolq_SOURCES =

# Everything but the commands, so that the unit tests can link it.
noinst_LIBRARIES = libtoolq.a
libtoolq_a_SOURCES =

# Files that use libc alone, and are built into the guest as well.
portable_sources =
libtoolq_a_SOURCES += $(portable_sources)

ARFLAGS = cr
EXTRA_DIST =
CLEANFILES =

include src/base/local.am
include src/wire/local.am
include src/guest/local.am
include src/net/local.am
include src/config/local.am
include queues/local.am
include src/runtime/local.am
include src/sandbox/local.am
include src/worker/local.am
include src/cli/local.am
include tests/unit/local.am
include config/local.am
include completion/local.am
include man/local.am

.DELETE_ON_ERROR:

# The manual keeps its layout, and so its links.
manualdir = $(docdir)/docs
examplesdir = $(docdir)/config
doc_DATA = README.md CHANGELOG.md
manual_DATA = $(wildcard $(srcdir)/docs/*.md $(srcdir)/docs/*.png $(srcdir)/docs/*.svg)
examples_DATA = $(wildcard $(srcdir)/config/*.json $(srcdir)/config/*.yml)

# The tarball holds what git tracks, and what autogen.sh makes. MANIFEST lets it make a tarball in turn.
dist-hook:
	if test -f $(srcdir)/MANIFEST; then cat $(srcdir)/MANIFEST; else git -C $(srcdir) ls-files; fi >$(distdir)/MANIFEST
	tar -cf $(distdir)/tracked.tar -C $(srcdir) -T - <$(distdir)/MANIFEST
	cd $(distdir) && chmod -R u+w . && tar -xof tracked.tar && rm tracked.tar

# DOCKER_BUILD_FLAGS takes options such as --build-arg PARROT_EXTRAS=
DOCKER_TOOL_IMAGE = parrot-tools:latest

.PHONY: docker-tool-worker
docker-tool-worker:
	tar -C $(srcdir) -cf - docker/tool-worker | \
		docker build --file docker/tool-worker/Dockerfile --tag '$(DOCKER_TOOL_IMAGE)' $(DOCKER_BUILD_FLAGS) -
