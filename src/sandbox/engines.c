#include "sandbox/engines.h"

#include <utlist.h>

struct engine {
    char *key;
    struct runtime *runtime;
    bool is_superseded;
    struct engine *next;
};

static char *key_of(const struct spec *spec)
{
    if (spec->executor == EXECUTOR_K8S)
        return mem_format("k8s %s %s", spec->pod.namespace ?: "", spec->pod.kubeconfig_path ?: "");
    return mem_format("%s %s", executor_name(spec->executor), spec->docker_host ?: "");
}

static struct runtime *open_runtime(struct engines *engines, const struct spec *spec, struct error *err)
{
    if (spec->executor == EXECUTOR_LOCAL)
        return local_runtime_open(net_loop(engines->net), err);
    if (spec->executor == EXECUTOR_K8S)
        return k8s_runtime_open(engines->net, &spec->pod, engines->worker, err);
    return docker_runtime_open(engines->net, spec->docker_host, engines->worker, err);
}

struct runtime *engines_get(struct engines *engines, const struct spec *spec, struct error *err)
{
    AUTO_FREE char *key = key_of(spec);
    struct engine *engine;

    LL_FOREACH(engines->list, engine)
        if (strcmp(engine->key, key) == 0)
            return engine->runtime;

    struct runtime *runtime = open_runtime(engines, spec, err);

    if (!runtime)
        return NULL;
    runtime->changed = engines->changed;
    runtime->context = engines->context;
    engine = mem_alloc(sizeof(*engine));
    engine->key = mem_strdup(key);
    engine->runtime = runtime;
    engine->is_superseded = true;
    LL_PREPEND(engines->list, engine);
    return runtime;
}

size_t engines_count(const struct engines *engines, enum runtime_state state)
{
    const struct engine *engine;
    size_t count = 0;

    LL_FOREACH(engines->list, engine)
        count += engine->runtime->state == state;
    return count;
}

void engines_supersede(struct engines *engines)
{
    for (struct engine *engine = engines->list; engine; engine = engine->next)
        engine->is_superseded = true;
}

void engines_keep(struct engines *engines, const struct runtime *runtime)
{
    for (struct engine *engine = engines->list; engine; engine = engine->next)
        engine->is_superseded &= engine->runtime != runtime;
}

static void close_engine(struct engines *engines, struct engine *engine)
{
    LL_DELETE(engines->list, engine);
    engine->runtime->ops->close(engine->runtime);
    free(engine->key);
    free(engine);
}

void engines_close_superseded(struct engines *engines, runtime_test *is_in_use, const void *context)
{
    struct engine *engine;
    struct engine *next;

    LL_FOREACH_SAFE(engines->list, engine, next)
        if (engine->is_superseded && !is_in_use(engine->runtime, context))
            close_engine(engines, engine);
}

void engines_close(struct engines *engines)
{
    while (engines->list)
        close_engine(engines, engines->list);
}
