/* A container's attach, its failures and its end. */
#include "runtime/docker/container.h"

#include "base/json.h"
#include "base/random.h"
#include "runtime/docker/handover.h"
#include "runtime/docker/visit.h"

#include <stdio.h>
#include <utlist.h>

enum {
    EXIT_STATUS_TIMEOUT_MS = 3000,
    MAX_LAST_WORDS_BYTES = 1000,
};

static bool is_visit(const struct docker_container *container)
{
    return container->spec->container_id;
}

/* Ending */

static void detach(struct docker_container *container)
{
    stream_close(container->stream);
    container->stream = NULL;
    shortcut_hang_up(container->shortcut);
    timer_stop(container->attach_deadline);
}

static void stop_waiting(struct docker_container *container)
{
    detach(container);
    shortcut_close(container->shortcut);
    container->shortcut = NULL;
    image_cancel_wait(&container->image);
    http_cancel(container->request);
    container->request = NULL;
    engine_cancel_check(&container->docker->engine, &container->check);
    loop_cancel(container->docker->loop, &container->report);
}

static void release(struct docker_container *container)
{
    DL_DELETE(container->docker->containers, container);
    timer_free(container->attach_deadline);
    attach_parser_free(&container->parser);
    buf_free(&container->held);
    buf_free(&container->last_words);
    free(container->rule);
    free(container);
}

static void report(void *context)
{
    struct docker_container *container = context;
    const struct container_events *events = container->events;
    void *owner = container->context;

    if (container->phase == PHASE_FAILED) {
        events->failed(owner, &container->failure);
        return;
    }
    release(container);
    events->destroyed(owner);
}

void container_fail(struct docker_container *container, const struct error *err)
{
    stop_waiting(container);
    container->phase = PHASE_FAILED;
    container->failure = *err;
    loop_defer(container->docker->loop, &container->report);
}

static void on_check_passed(struct engine_check *check)
{
    struct docker_container *container = CONTAINER_OF(check, struct docker_container, check);

    container_fail(container, &container->failure);
}

void container_fail_unless_outage(struct docker_container *container, const struct error *err)
{
    struct docker *docker = container->docker;

    if (!engine_is_up(&docker->engine)) {
        container_fail(container, &docker->runtime.outage);
        return;
    }
    stop_waiting(container);
    container->phase = PHASE_FAILING;
    container->failure = *err;
    engine_check(&docker->engine, &container->check);
}

static void report_soon(struct docker_container *container)
{
    stop_waiting(container);
    loop_defer(container->docker->loop, &container->report);
}

/* On a busy engine, a short call is often over before the start of its container is answered. */
static bool exits_when_detached(const struct docker_container *container)
{
    return container->phase == PHASE_RUNNING || (container->phase == PHASE_ABANDONED && container->may_run);
}

/* Closing the attach comes first: with unread output in it, the engine cannot remove the container. */
static void remove_container(struct docker_container *container)
{
    bool is_exiting = exits_when_detached(container);

    stop_waiting(container);
    handover_end(container);
    container->phase = PHASE_REMOVING;
    if (container->may_exist && !is_visit(container))
        removal_start(&container->docker->removals, container->name, is_exiting, &container->report);
    else if (container->may_exist && engine_is_up(&container->docker->engine))
        visit_tidy(container, report_soon);
    else
        report_soon(container);
}

/* Requests */

static void on_answer(void *context, const struct http_response *response, const struct error *err)
{
    struct docker_container *container = context;

    container->request = NULL;
    if (err)
        engine_lost(&container->docker->engine, err);
    else if (container->phase == PHASE_ABANDONED)
        remove_container(container);
    else
        container->on_response(container, response);
}

void container_ask(struct docker_container *container, struct http_request request,
                   container_step *on_response)
{
    request.timeout_ms = ENGINE_SLOW_MS;
    container->on_response = on_response;
    container->request =
        engine_send(&container->docker->engine, request, (struct http_events){.done = on_answer}, container);
}

void container_post(struct docker_container *container, const char *path, struct slice json,
                    container_step *on_response)
{
    static const char *const headers[] = {"Content-Type: application/json", NULL};

    container_ask(container,
                  (struct http_request){.method = "POST", .path = path, .headers = headers, .body = json},
                  on_response);
}

void container_upload(struct docker_container *container, const char *into, const char *directory,
                      const struct buf *archive, container_step *on_response)
{
    static const char *const headers[] = {"Content-Type: application/x-tar", NULL};
    AUTO_FREE char *escaped = http_escape(directory);
    AUTO_FREE char *path = mem_format("/containers/%s/archive?path=%s", into, escaped);

    container_ask(
        container,
        (struct http_request){.method = "PUT", .path = path, .headers = headers, .body = buf_slice(archive)},
        on_response);
}

void container_upload_guest(struct docker_container *container, const char *into, enum upload_kind kind,
                            container_step *on_response)
{
    struct error err;
    const struct buf *archive = upload_archive(&container->docker->uploads, kind, &err);

    if (archive)
        container_upload(container, into, upload_destination(kind), archive, on_response);
    else
        container_fail(container, &err);
}

void container_choose_name(struct docker_container *container, const char *prefix)
{
    AUTO_FREE char *name = random_name(prefix, '-');

    snprintf(container->name, sizeof(container->name), "%s", name);
}

/* The guest's end */

static void describe_end(struct buf *out, struct slice exit_status, struct slice last_words)
{
    buf_append_text(out, "the container stopped");
    if (json_type(exit_status) == JSON_NUMBER)
        buf_printf(out, " with exit status %.*s", SLICE_BRIEF(exit_status));
    while (last_words.size > 0 && last_words.data[last_words.size - 1] == '\n')
        last_words.size--;
    if (last_words.size > 0)
        buf_printf(out, ": %.*s", SLICE_ARG(last_words));
    else
        buf_append_text(out, "; it was killed or removed, ran out of memory, or lost its connection");
    if (strstr(buf_text(out), "exec format error"))
        buf_append_text(out, "; the worker and the engine's host must have the same kind of processor");
}

/* The engine may have removed the container already, and then the status is not to be had. */
static void on_exit_status(void *context, const struct http_response *response,
                           const struct error *lost UNUSED)
{
    struct docker_container *container = context;
    AUTO_BUF struct buf message = {0};
    struct slice answer = response ? engine_json(response) : (struct slice){0};
    struct error err;

    container->request = NULL;
    describe_end(&message, json_get(answer, "StatusCode"), buf_slice(&container->last_words));
    error_set(&err, ERROR_SANDBOX, "%s", buf_text(&message));
    container_fail_unless_outage(container, &err);
}

void container_explain_exit(struct docker_container *container)
{
    struct docker *docker = container->docker;
    AUTO_FREE char *path = mem_format("/containers/%s/wait", container->name);
    struct http_request request = {.method = "POST", .path = path, .timeout_ms = EXIT_STATUS_TIMEOUT_MS};

    if (!engine_is_up(&docker->engine)) {
        container_fail(container, &docker->runtime.outage);
        return;
    }
    container->phase = PHASE_FAILING;
    container->request =
        engine_send(&docker->engine, request, (struct http_events){.done = on_exit_status}, container);
}

/* The attach */

void container_run(struct docker_container *container)
{
    container->phase = PHASE_RUNNING;
    container->events->started(container->context);
}

static void on_attach_data(void *context, struct slice bytes)
{
    struct docker_container *container = context;
    struct slice payload;
    struct error err;

    while (container->stream) {
        switch (attach_parse(&container->parser, &bytes, &payload, &err)) {
        case ATTACH_NEED_MORE:
            return;
        case ATTACH_ACCEPTED:
            timer_stop(container->attach_deadline);
            if (is_visit(container))
                container_run(container);
            else
                container_start_if_prepared(container);
            break;
        case ATTACH_STDOUT:
            shortcut_forgo(container->shortcut);
            if (container->is_held)
                visit_hold(container, payload);
            else
                container->events->data(container->context, payload);
            break;
        case ATTACH_STDERR:
        case ATTACH_ENGINE_ERROR:
            buf_append(&container->last_words,
                       slice_head(payload, MAX_LAST_WORDS_BYTES - container->last_words.size));
            break;
        case ATTACH_BROKEN:
            container_fail_unless_outage(container, &err);
            break;
        }
    }
}

/* A start that fails closes the attach too. Its answer says more, so on_started() takes that case. */
static void on_attach_failed(void *context, const struct error *err)
{
    struct docker_container *container = context;
    struct error early;

    detach(container);
    if (!container->parser.accepted) {
        engine_lost(&container->docker->engine, err);
    } else if (is_visit(container)) {
        visit_explain_exit(container, &early);
        container_fail_unless_outage(container, &early);
    } else if (container->phase == PHASE_RUNNING) {
        container_explain_exit(container);
    } else if (container->phase == PHASE_PREPARING) {
        error_set(&early, ERROR_SANDBOX, "the container went away before it could be started");
        container_fail_unless_outage(container, &early);
    }
}

static void on_attach_overdue(void *context)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "no answer to an attach in %d s", ENGINE_SLOW_MS / 1000);
    on_attach_failed(context, &err);
}

void container_attach(struct docker_container *container, const char *exec_path)
{
    static const struct stream_events events = {.data = on_attach_data, .failed = on_attach_failed};
    struct engine *engine = &container->docker->engine;

    container->stream = exec_path ? engine_attach_exec(engine, exec_path, &events, container)
                                  : engine_attach(engine, container->name, &events, container);
    timer_start(container->attach_deadline, ENGINE_SLOW_MS);
}

/* Operations */

struct container *docker_container_start(struct runtime *runtime, const struct spec *spec, const char *rule,
                                         const struct container_events *events, void *context)
{
    struct docker *docker = CONTAINER_OF(runtime, struct docker, runtime);
    struct docker_container *container = mem_alloc(sizeof(*container));

    *container = (struct docker_container){
        .base = {.runtime = runtime},
        .docker = docker,
        .spec = spec,
        .rule = mem_strdup(rule),
        .events = events,
        .context = context,
        .attach_deadline = timer_new(docker->loop, on_attach_overdue, container),
        .check = {.passed = on_check_passed},
        .report = {.run = report, .context = container},
    };
    DL_APPEND(docker->containers, container);
    if (!engine_is_up(&docker->engine))
        container_fail(container, &runtime->outage);
    else if (is_visit(container))
        visit_begin(container);
    else
        container_launch(container);
    return &container->base;
}

void docker_container_write(struct container *base, struct slice bytes)
{
    struct docker_container *container = CONTAINER_OF(base, struct docker_container, base);

    if (container->stream)
        buf_append(shortcut_output(container->shortcut) ?: stream_output(container->stream), bytes);
}

void docker_container_destroy(struct container *base)
{
    struct docker_container *container = CONTAINER_OF(base, struct docker_container, base);

    if (container->request && container->phase < PHASE_RUNNING) {
        detach(container);
        container->phase = PHASE_ABANDONED;
    } else {
        remove_container(container);
    }
}

void docker_container_discard(struct container *base)
{
    struct docker_container *container = CONTAINER_OF(base, struct docker_container, base);

    stop_waiting(container);
    if (container->may_exist)
        removal_start(&container->docker->removals, container->name, container->phase == PHASE_RUNNING, NULL);
    release(container);
}

bool docker_containers_need_depot(const struct docker *docker)
{
    const struct docker_container *container;

    DL_FOREACH(docker->containers, container)
        if (container->uses_depot && container->phase < PHASE_RUNNING)
            return true;
    return false;
}

void docker_containers_lose_engine(struct docker *docker)
{
    struct docker_container *container;

    DL_FOREACH(docker->containers, container) {
        if (container->phase == PHASE_ABANDONED)
            remove_container(container);
        else if (container->phase == PHASE_REMOVING && is_visit(container))
            report_soon(container);
        else if (container->phase < PHASE_RUNNING || container->phase == PHASE_FAILING ||
                 (container->phase == PHASE_RUNNING && container->is_held))
            container_fail(container, &docker->runtime.outage);
    }
}

bool docker_has_container(void *context, const char *id)
{
    const struct docker *docker = context;
    const struct docker_container *container;

    DL_FOREACH(docker->containers, container) {
        if (strcmp(container->base.id, id) == 0)
            return true;
    }
    return false;
}
