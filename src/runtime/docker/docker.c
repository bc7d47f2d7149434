#include "runtime/docker/docker.h"

#include "runtime/docker/sweep.h"
#include "runtime/docker/volume_sweep.h"

static void announce(void *context)
{
    struct runtime *runtime = context;

    if (runtime->changed)
        runtime->changed(runtime->context);
}

static void on_engine_changed(struct engine *engine)
{
    struct docker *docker = CONTAINER_OF(engine, struct docker, engine);

    loop_defer(docker->loop, &docker->announce);
    sweep_follow_engine(docker->sweep);
    volume_sweep_follow_engine(docker->volume_sweep);
    removals_follow_engine(&docker->removals);
    if (!engine_is_up(engine)) {
        docker_containers_lose_engine(docker);
        images_clear(&docker->images);
    }
}

static void close_runtime(struct runtime *runtime)
{
    struct docker *docker = CONTAINER_OF(runtime, struct docker, runtime);

    loop_cancel(docker->loop, &docker->announce);
    depot_free(docker->depot);
    sweep_free(docker->sweep);
    volume_sweep_free(docker->volume_sweep);
    removals_clear(&docker->removals);
    images_clear(&docker->images);
    engine_close(&docker->engine);
    uploads_free(&docker->uploads);
    shortcuts_free(&docker->shortcuts);
    strlist_free(&docker->warnings);
    free(docker);
}

struct runtime *docker_runtime_open(struct net *net, const char *host, const char *worker, struct error *err)
{
    static const struct runtime_ops ops = {
        .start = docker_container_start,
        .write = docker_container_write,
        .destroy = docker_container_destroy,
        .close = close_runtime,
    };
    struct docker *docker = mem_alloc(sizeof(*docker));

    *docker = (struct docker){
        .runtime = {.ops = &ops, .state = RUNTIME_CONNECTING},
        .loop = net_loop(net),
        .worker = worker,
        .engine = {.runtime = &docker->runtime, .net = net, .changed = on_engine_changed},
        .images = {.engine = &docker->engine},
        .removals = {.engine = &docker->engine},
        .announce = {.run = announce, .context = &docker->runtime},
    };
    if (!engine_open(&docker->engine, host, err)) {
        free(docker);
        return NULL;
    }
    docker->sweep = sweep_new(&docker->engine, docker_has_container, docker);
    docker->volume_sweep = volume_sweep_new(&docker->engine);
    docker->depot = depot_new(docker);
    return &docker->runtime;
}
