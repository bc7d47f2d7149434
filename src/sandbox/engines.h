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

size_t engines_count(const struct engines *engines, enum runtime_state state);
void engines_close(struct engines *engines);
