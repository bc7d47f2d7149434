#include "runtime/docker/visit.h"
#include "runtime/guest_options.h"

#include "base/json.h"
#include "base/log.h"
#include "guest/binary.h"
#include "runtime/docker/create.h"
#include "wire/frame.h"

#include <stdio.h>

enum {
    MAX_HELD_BYTES = 1000
};

/* A read-only root takes no upload, and one into a tmpfs is invisible. That leaves a volume. */
static const char *landing(const struct docker_container *container)
{
    return container->has_read_only_root ? container->spec->workdir : "";
}

static void add_program(struct strlist *argv, const struct docker_container *container)
{
    strlist_adopt(argv, mem_format("%s/%s", landing(container), container->name));
}

static void refuse(struct docker_container *container, struct error *err)
{
    error_wrap(err, "cannot use the container `%s`", container->spec->container_id);
    container_fail_unless_outage(container, err);
}

static void create_exec(struct docker_container *container, const struct exec_request *request,
                        container_step *next)
{
    AUTO_FREE char *path = mem_format("/containers/%s/exec", container->base.id);
    AUTO_BUF struct buf body = {0};

    create_write_exec(&body, request);
    container_post(container, path, buf_slice(&body), next);
}

/* The path that starts the exec which `response` tells of, to free(). */
static char *path_to_start(const struct http_response *response, struct error *err)
{
    if (!engine_succeeded(response, NULL, ERROR_SANDBOX, err))
        return NULL;

    AUTO_FREE char *id = json_to_text(json_get(engine_json(response), "Id"));
    AUTO_FREE char *escaped = http_escape(id ?: "");

    return mem_format("/exec/%s/start", escaped);
}

/* Arriving */

static void on_guest_created(struct docker_container *container, const struct http_response *response)
{
    struct error err;
    AUTO_FREE char *path = path_to_start(response, &err);

    if (path) {
        container_attach(container, path);
        return;
    }
    refuse(container, &err);
}

static void on_uploaded(struct docker_container *container, const struct http_response *response)
{
    AUTO_STRLIST struct strlist argv = {0};
    struct error err;

    if (!engine_succeeded(response, NULL, ERROR_SANDBOX, &err)) {
        container->may_exist = false;
        if (container->has_read_only_root)
            error_wrap(&err, "its root is read-only, so `workdir` must be on a writable volume");
        refuse(container, &err);
        return;
    }
    add_program(&argv, container);
    strlist_add(&argv, "--temporary");
    guest_options_add(&argv, container->spec, "/tmp");
    container->phase = PHASE_STARTING;
    create_exec(container,
                &(struct exec_request){.argv = &argv, .user = container->spec->user, .has_input = true},
                on_guest_created);
}

static bool read_inspection(struct docker_container *container, const struct http_response *response,
                            struct error *err)
{
    if (response->status == HTTP_NOT_FOUND)
        return error_set(err, ERROR_SANDBOX,
                         "the engine has none of that name; start it, or correct `container_id`");
    if (!engine_succeeded(response, NULL, ERROR_SANDBOX, err))
        return false;

    struct slice answer = engine_json(response);
    AUTO_FREE char *id = json_to_text(json_get(answer, "Id"));
    AUTO_FREE char *status = json_to_text(json_get(json_get(answer, "State"), "Status"));
    const char *workdir = container->spec->workdir;

    if (!id || !status || strcmp(status, "running") != 0)
        return error_set(err, ERROR_SANDBOX, "it is not running (%s); start it, for toolq never does",
                         status ?: "unknown");
    snprintf(container->base.id, sizeof(container->base.id), "%s", id);
    container->has_read_only_root =
        slice_equal(json_get(json_get(answer, "HostConfig"), "ReadonlyRootfs"), SLICE("true"));
    return !container->has_read_only_root || (workdir && *workdir == '/') ||
           error_set(err, ERROR_SANDBOX, "its root is read-only; set `workdir` to a writable volume of it");
}

static void on_inspected(struct docker_container *container, const struct http_response *response)
{
    AUTO_BUF struct buf archive = {0};
    struct error err;

    if (!read_inspection(container, response, &err) || !upload_pack_guest(&archive, container->name, &err)) {
        refuse(container, &err);
        return;
    }
    container->may_exist = true;
    container_upload(container, container->base.id, *landing(container) ? landing(container) : "/", &archive,
                     on_uploaded);
}

void visit_begin(struct docker_container *container)
{
    AUTO_FREE char *path = mem_format("/containers/%s/json", container->spec->container_id);

    container_choose_name(container, ".toolq");
    container->is_held = true;
    container_ask(container, (struct http_request){.method = "GET", .path = path}, on_inspected);
}

/* Tidying */

static void end_tidying(struct docker_container *container, const struct error *err)
{
    if (err)
        log_warning("cannot remove %s/%s from the container `%s`: %s", landing(container), container->name,
                    container->spec->container_id, err->message);
    container->may_exist = false;
    container->after_tidying(container);
}

/* The engine tells of an exec that could not start as if it had printed that, so silence is success. */
static void on_unlinked(struct docker_container *container, const struct http_response *response)
{
    struct error err;
    bool ok = engine_succeeded(response, NULL, ERROR_SANDBOX, &err) &&
              (response->body.size == 0 || attach_read_complaint(buf_slice(&response->body), &err));

    end_tidying(container, ok ? NULL : &err);
}

static void on_unlink_created(struct docker_container *container, const struct http_response *response)
{
    struct error err;
    AUTO_FREE char *path = path_to_start(response, &err);

    if (path)
        container_post(container, path, SLICE(ENGINE_EXEC_START), on_unlinked);
    else
        end_tidying(container, &err);
}

/* Tool code could swap a program that lies in `workdir`, so root never runs that one. */
void visit_tidy(struct docker_container *container, container_action *next)
{
    const char *user = container->has_read_only_root ? container->spec->user : ROOT_USER;
    AUTO_STRLIST struct strlist argv = {0};

    add_program(&argv, container);
    strlist_add(&argv, CHORES);
    strlist_add(&argv, CHORE_UNLINK);
    add_program(&argv, container);
    container->after_tidying = next;
    create_exec(container, &(struct exec_request){.argv = &argv, .user = user}, on_unlink_created);
}

/* Hearing the guest */

static void release_greeting(struct docker_container *container)
{
    container->is_held = false;
    container->events->data(container->context, buf_slice(&container->held));
}

/* Anything longer than a HELLO is the engine's account of why the guest could not start. */
void visit_hold(struct docker_container *container, struct slice bytes)
{
    buf_append(&container->held, slice_head(bytes, MAX_HELD_BYTES - container->held.size));
    if (container->held.size == sizeof(struct frame_header) && !container->request)
        visit_tidy(container, release_greeting);
}

void visit_explain_exit(struct docker_container *container, struct error *err)
{
    bool never_started = container->held.size > sizeof(struct frame_header);
    const char *words = buf_text(never_started ? &container->held : &container->last_words);

    if (!*words)
        words = "the container was stopped or restarted, or something there killed the guest";
    error_set(err, ERROR_SANDBOX, "toolq's guest in the container `%s` ended: %.*s",
              container->spec->container_id, (int)strcspn(words, "\r\n"), words);
}
