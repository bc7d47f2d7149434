/* The requests that take a container from a spec to a running guest. */
#include "base/json.h"
#include "base/log.h"
#include "runtime/docker/container.h"
#include "runtime/docker/create.h"
#include "runtime/docker/handover.h"
#include "runtime/mounts.h"

#include <stdio.h>

enum {
    MAX_WARNINGS = 32
};

static void create(struct docker_container *container);

/* Returns false, and fails the container, unless the engine has done `what`. */
static bool succeeded(struct docker_container *container, const struct http_response *response,
                      const char *what)
{
    struct error err;

    if (http_is_success(response->status))
        return true;
    if (container->uses_depot)
        depot_distrust(container->docker->depot);
    engine_refusal(response, ERROR_SANDBOX, &err);
    if (shortcuts_note_refusal(&container->docker->shortcuts, container->shortcut, response->status,
                               err.message))
        err.kind = ERROR_UNAVAILABLE; /* so no one is blamed, and the next start does without */
    if (strstr(err.message, "invalid reference format"))
        err.kind = ERROR_IMAGE;
    create_explain_refusal(container->spec, &err);
    error_wrap(&err, "cannot %s a container of the image `%s`", what, container->spec->image);
    container_fail_unless_outage(container, &err);
    return false;
}

/* libcurl sends a request again if its connection breaks, and the first may have done the work. */
static void on_started(struct docker_container *container, const struct http_response *response)
{
    if (response->status != HTTP_NOT_MODIFIED && !succeeded(container, response, "start"))
        return;
    if (!container->stream) {
        container_explain_exit(container);
        return;
    }
    container_run(container);
}

/* An attach makes Podman look for the entry point, so that must be there first. */
static bool attaches_last(const struct docker_container *container)
{
    return container->docker->engine.is_podman;
}

void container_start_if_prepared(struct docker_container *container)
{
    if (container->request)
        return;
    if (attaches_last(container) && !container->stream)
        container_attach(container, NULL);
    if (!container->parser.accepted)
        return;

    AUTO_FREE char *path = mem_format("/containers/%s/start", container->name);

    container->phase = PHASE_STARTING;
    container->may_run = true;
    container_ask(container, (struct http_request){.method = "POST", .path = path}, on_started);
}

static void on_uploaded(struct docker_container *container, const struct http_response *response)
{
    if (succeeded(container, response, "copy the guest into"))
        handover_begin(container);
}

static void prepare(struct docker_container *container)
{
    container->phase = PHASE_PREPARING;
    if (!attaches_last(container))
        container_attach(container, NULL);
    if (container->uses_depot)
        handover_begin(container);
    else
        container_upload_guest(container, container->name, upload_kind_for(container->spec), on_uploaded);
}

static bool accept_warnings(struct docker_container *container, struct slice warnings, struct error *err)
{
    struct strlist *logged = &container->docker->warnings;

    for (struct json_entry entry = json_entries(warnings); json_next(&entry);) {
        AUTO_FREE char *warning = json_to_text(entry.value);

        if (!warning)
            continue;
        if (!create_accept_warning(container->spec, warning, err))
            return false;
        if (logged->count < MAX_WARNINGS && !strlist_has(logged, warning)) {
            log_warning("the Docker engine warns: %s", warning);
            strlist_add(logged, warning);
        }
    }
    return true;
}

static void on_fetched(struct image_wait *wait, const struct error *err)
{
    struct docker_container *container = CONTAINER_OF(wait, struct docker_container, image);

    container->has_fetched = true;
    if (err)
        container_fail_unless_outage(container, err);
    else
        create(container);
}

static void on_image_missing(struct docker_container *container)
{
    const struct spec *spec = container->spec;
    struct error err;

    container->may_exist = false;
    if ((spec->pull_policy != PULL_NEVER || recipe_needs_build(&spec->recipe)) && !container->has_fetched) {
        image_fetch(&container->docker->images, spec, &container->image);
        return;
    }
    error_set(&err, ERROR_IMAGE, "the engine does not have the image `%s`%s", spec->image,
              container->has_fetched ? ", even after pulling or building it"
                                     : "; pull or build it there, or change `pull_policy` from `never`");
    container_fail(container, &err);
}

/* A tmpfs would hide an image's own WORK, and runc before 1.1.8 would give it that directory's mode. */
static void prepare_or_replace(struct docker_container *container)
{
    struct docker *docker = container->docker;

    if (container->leaves_work_to_image || !image_survey(&docker->images, container->spec)->has_work) {
        prepare(container);
        return;
    }
    removal_start(&docker->removals, container->name, false, NULL);
    create(container);
}

static void on_surveyed(struct docker_container *container, const struct http_response *response)
{
    *image_survey(&container->docker->images, container->spec) =
        (struct image_survey){.is_done = true, .has_work = http_is_success(response->status)};
    prepare_or_replace(container);
}

static void survey(struct docker_container *container)
{
    AUTO_FREE char *path = mem_format("/containers/%s/archive?path=" WORK, container->name);

    container_ask(container, (struct http_request){.method = "HEAD", .path = path}, on_surveyed);
}

static void on_created(struct docker_container *container, const struct http_response *response)
{
    if (response->status == HTTP_NOT_FOUND) {
        on_image_missing(container);
        return;
    }
    if (!succeeded(container, response, "create"))
        return;

    struct slice answer = engine_json(response);
    AUTO_FREE char *id = json_to_text(json_get(answer, "Id"));
    struct error err;

    snprintf(container->base.id, sizeof(container->base.id), "%s", id ?: container->name);
    if (!accept_warnings(container, json_get(answer, "Warnings"), &err))
        container_fail(container, &err);
    else if (image_survey(&container->docker->images, container->spec)->is_done)
        prepare_or_replace(container);
    else
        survey(container);
}

static void on_shortcut_data(void *context, struct slice bytes)
{
    struct docker_container *container = context;

    if (container->stream)
        container->events->data(container->context, bytes);
}

/* One call would not repay the mount. Podman would make a missing source, on a host that may not be ours. */
static void offer_shortcut(struct docker_container *container)
{
    struct docker *docker = container->docker;

    shortcut_close(container->shortcut);
    container->shortcut = NULL;
    if (!docker->engine.host.endpoint.unix_path || docker->engine.is_podman)
        return;
    shortcuts_keep_from(&docker->shortcuts, container->spec);
    if (container->spec->mode != MODE_EPHEMERAL)
        container->shortcut =
            shortcut_open(&docker->shortcuts, docker->loop, container->name, on_shortcut_data, container);
}

/* A read-only root takes no upload of /etc/hosts, and having the engine make one doubles the start. */
static const char *lend_hosts(struct docker_container *container)
{
    const struct spec *spec = container->spec;

    if (!container->shortcut || !spec->read_only || !upload_hosts_suits(spec) ||
        container->docker->engine.has_selinux)
        return NULL;
    return shortcut_lend_file(container->shortcut, SLICE(ISOLATED_HOSTS));
}

static void create(struct docker_container *container)
{
    struct docker *docker = container->docker;

    container_choose_name(container, "toolq");
    offer_shortcut(container);

    const struct create_request request = {
        .spec = container->spec,
        .worker = docker->worker,
        .rule = container->rule,
        .cores = docker->runtime.cores,
        .is_podman = docker->engine.is_podman,
        .image_has_work = image_survey(&docker->images, container->spec)->has_work,
        .depot = depot_directory(docker->depot, container->spec, container->rule),
        .shortcut = container->shortcut ? shortcut_path(container->shortcut) : NULL,
        .hosts = lend_hosts(container),
    };
    AUTO_FREE char *path = mem_format("/containers/create?name=%s", container->name);
    AUTO_BUF struct buf body = {0};

    create_write_body(&body, &request);
    container->may_exist = true;
    container->uses_depot = request.depot;
    container->leaves_work_to_image = request.image_has_work;
    container_post(container, path, buf_slice(&body), on_created);
}

void container_launch(struct docker_container *container)
{
    struct images *images = &container->docker->images;

    container->image.done = on_fetched;
    if (image_is_stale(images, container->spec))
        image_fetch(images, container->spec, &container->image);
    else
        create(container);
}
