#include "runtime/docker/handover.h"

#include "base/json.h"
#include "guest/binary.h"
#include "runtime/docker/create.h"
#include "runtime/mounts.h"

void handover_end(struct docker_container *container)
{
    if (container->helper)
        removal_start(&container->docker->removals, container->helper, false, NULL);
    free(container->helper);
    container->helper = NULL;
}

static void fail(struct docker_container *container, struct error *err)
{
    error_wrap(err, "cannot give the workspace to the user `%s`", container->spec->user);
    container_fail_unless_outage(container, err);
}

/* Returns false, and fails the container, unless the engine has done as it was asked. */
static bool succeeded(struct docker_container *container, const struct http_response *response)
{
    struct error err;

    if (engine_succeeded(response, NULL, ERROR_SANDBOX, &err))
        return true;
    fail(container, &err);
    return false;
}

static void ask(struct docker_container *container, const char *method, const char *action,
                container_step *next)
{
    AUTO_FREE char *path = mem_format("/containers/%s/%s", container->helper, action);

    container_ask(container, (struct http_request){.method = method, .path = path}, next);
}

static void on_complaint(struct docker_container *container, const struct http_response *response)
{
    struct error err;

    if (!succeeded(container, response))
        return;
    attach_read_complaint(buf_slice(&response->body), &err);
    fail(container, &err);
}

static void on_ended(struct docker_container *container, const struct http_response *response)
{
    if (!succeeded(container, response))
        return;
    if (!slice_equal(json_get(engine_json(response), "StatusCode"), SLICE("0"))) {
        ask(container, "GET", "logs?stderr=1", on_complaint);
        return;
    }
    handover_end(container);
    container_start_if_prepared(container);
}

static void on_started(struct docker_container *container, const struct http_response *response)
{
    if (succeeded(container, response))
        ask(container, "POST", "wait", on_ended);
}

static void start(struct docker_container *container, const struct http_response *response)
{
    if (succeeded(container, response))
        ask(container, "POST", "start", on_started);
}

static void on_created(struct docker_container *container, const struct http_response *response)
{
    bool shares_guest = container->uses_depot || upload_kind_for(container->spec) == UPLOAD_TO_VOLUME;

    if (shares_guest)
        start(container, response);
    else if (succeeded(container, response))
        container_upload_guest(container, container->helper, UPLOAD_TO_ROOT, start);
}

static void add_chore(struct strlist *argv, const char *chore, struct slice path)
{
    strlist_add(argv, chore);
    strlist_adopt(argv, mem_format("%.*s", SLICE_ARG(path)));
}

/* Returns whether there are any. */
static bool add_chores(struct strlist *argv, const struct spec *spec)
{
    size_t before = argv->count;

    if (mounts_need_workspace(spec))
        add_chore(argv, CHORE_GIVE, slice_of(spec->workdir));
    for (size_t i = 0; spec->pattern && i < spec->volumes.count; i++) {
        const char *volume = spec->pattern->volumes.items[i];

        if (volume_is_per_session(volume) && volume_is_writable(volume))
            add_chore(argv, CHORE_GIVE_ONCE, volume_target(volume));
    }
    return argv->count > before;
}

void handover_begin(struct docker_container *container)
{
    const struct spec *spec = container->spec;
    AUTO_STRLIST struct strlist argv = {0};

    strlist_add(&argv, UPLOAD_DIRECTORY "/" UPLOAD_GUEST);
    strlist_add(&argv, CHORES);
    strlist_add(&argv, CHORE_USER);
    strlist_add(&argv, spec->user);
    if (!add_chores(&argv, spec)) {
        container_start_if_prepared(container);
        return;
    }
    container->helper = mem_format("%s-helper", container->name);

    AUTO_FREE char *path = mem_format("/containers/create?name=%s", container->helper);
    AUTO_BUF struct buf body = {0};

    create_write_helper(&body, spec, container->base.id, &argv);
    container_post(container, path, buf_slice(&body), on_created);
}
