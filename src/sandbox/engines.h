/* The runtimes in use: one for each Docker host, and one for `local`. */
#pragma once

#include "runtime/runtime.h"

struct engine;

struct engines {
    struct net *net;
    const char *worker;
    loop_callback *changed; /* one of them went up or down */
    void *context;
    struct engine *list;
};

/* The runtime for `spec`, opened on first use. */
struct runtime *engines_get(struct engines *engines, const struct spec *spec, struct error *err);

/* A runtime is superseded unless it has been kept since it was opened, and since engines_supersede(). */
typedef bool runtime_test(const struct runtime *runtime, const void *context);
void engines_supersede(struct engines *engines);
void engines_keep(struct engines *engines, const struct runtime *runtime);
void engines_close_superseded(struct engines *engines, runtime_test *is_in_use, const void *context);

size_t engines_count(const struct engines *engines, enum runtime_state state);
void engines_close(struct engines *engines);
