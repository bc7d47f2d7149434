/* The life of one container. It costs five requests when all goes well:
 *
 *     create -> upload and attach, side by side -> start -> ... -> remove
 *
 * Whatever goes wrong looks the same when the engine is stopping, so a ping comes before any blame. */
#include "base/json.h"
#include "base/log.h"
#include "runtime/docker/attach.h"
#include "runtime/docker/create.h"
#include "runtime/docker/docker.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

enum {
    EXIT_STATUS_TIMEOUT_MS = 3000,
    MAX_LAST_WORDS_BYTES = 1000,
    MAX_WARNINGS = 32,
};

enum phase {
    PHASE_CREATING, /* and fetching the image */
    PHASE_PREPARING,
    PHASE_STARTING,
    PHASE_RUNNING,
    PHASE_FAILING, /* finding out why */
    PHASE_FAILED,
    PHASE_ABANDONED, /* destroyed while being created or started, which a removal must not overtake */
    PHASE_REMOVING,
};

struct docker_container {
    struct container base;
    struct docker *docker;
    const struct spec *spec;
    char *rule;
    const struct container_events *events;
    void *context;

    enum phase phase;
    char name[24]; /* ours, so that it can be removed even if the answer to its creation is lost */
    bool may_exist;
    bool has_fetched;
    struct image_wait image;
    struct http_exchange *request;
    void (*on_response)(struct docker_container *container, const struct http_response *response);

    struct stream *stream;
    struct attach_parser parser;
    struct timer *attach_deadline;
    struct buf last_words; /* the start of the guest's standard error */

    struct error failure;
    struct engine_check check;
    struct deferred report; /* `failed` or `destroyed` */
    struct docker_container *prev, *next;
};

static void create(struct docker_container *container);

/* Ending */

static void detach(struct docker_container *container)
{
    stream_close(container->stream);
    container->stream = NULL;
    timer_stop(container->attach_deadline);
}

static void stop_waiting(struct docker_container *container)
{
    detach(container);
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

static void fail(struct docker_container *container, const struct error *err)
{
    stop_waiting(container);
    container->phase = PHASE_FAILED;
    container->failure = *err;
    loop_defer(container->docker->loop, &container->report);
}

static void on_check_passed(struct engine_check *check)
{
    struct docker_container *container = CONTAINER_OF(check, struct docker_container, check);

    fail(container, &container->failure);
}

static void fail_unless_outage(struct docker_container *container, const struct error *err)
{
    struct docker *docker = container->docker;

    if (!engine_is_up(&docker->engine)) {
        fail(container, &docker->runtime.outage);
        return;
    }
    stop_waiting(container);
    container->phase = PHASE_FAILING;
    container->failure = *err;
    engine_check(&docker->engine, &container->check);
}

/* Closing the attach comes first: with unread output in it, the engine cannot remove the container. */
static void remove_container(struct docker_container *container)
{
    bool is_exiting = container->phase == PHASE_RUNNING;

    stop_waiting(container);
    container->phase = PHASE_REMOVING;
    if (container->may_exist)
        removal_start(&container->docker->removals, container->name, is_exiting, &container->report);
    else
        loop_defer(container->docker->loop, &container->report);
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

static void ask(struct docker_container *container, struct http_request request,
                void (*on_response)(struct docker_container *, const struct http_response *))
{
    request.timeout_ms = ENGINE_SLOW_MS;
    container->on_response = on_response;
    container->request =
        engine_send(&container->docker->engine, request, (struct http_events){.done = on_answer}, container);
}

/* Returns false, and fails the container, unless the engine has done `what`. */
static bool succeeded(struct docker_container *container, const struct http_response *response,
                      const char *what)
{
    struct error err;

    if (http_is_success(response->status))
        return true;
    engine_refusal(response, ERROR_SANDBOX, &err);
    if (strstr(err.message, "invalid reference format"))
        err.kind = ERROR_IMAGE;
    error_wrap(&err, "cannot %s a container of the image `%s`", what, container->spec->image);
    fail_unless_outage(container, &err);
    return false;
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
    fail_unless_outage(container, &err);
}

static void ask_exit_status(struct docker_container *container)
{
    struct docker *docker = container->docker;
    AUTO_FREE char *path = mem_format("/containers/%s/wait", container->name);
    struct http_request request = {.method = "POST", .path = path, .timeout_ms = EXIT_STATUS_TIMEOUT_MS};

    if (!engine_is_up(&docker->engine)) {
        fail(container, &docker->runtime.outage);
        return;
    }
    container->phase = PHASE_FAILING;
    container->request =
        engine_send(&docker->engine, request, (struct http_events){.done = on_exit_status}, container);
}

/* Starting */

static void on_started(struct docker_container *container, const struct http_response *response)
{
    if (!succeeded(container, response, "start"))
        return;
    if (!container->stream) {
        ask_exit_status(container);
        return;
    }
    container->phase = PHASE_RUNNING;
    container->events->started(container->context);
}

static void start_if_prepared(struct docker_container *container)
{
    if (container->request || !container->parser.accepted)
        return;

    AUTO_FREE char *path = mem_format("/containers/%s/start", container->name);

    container->phase = PHASE_STARTING;
    ask(container, (struct http_request){.method = "POST", .path = path}, on_started);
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
            start_if_prepared(container);
            break;
        case ATTACH_STDOUT:
            container->events->data(container->context, payload);
            break;
        case ATTACH_STDERR:
        case ATTACH_ENGINE_ERROR:
            buf_append(&container->last_words,
                       slice_head(payload, MAX_LAST_WORDS_BYTES - container->last_words.size));
            break;
        case ATTACH_BROKEN:
            fail_unless_outage(container, &err);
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
    } else if (container->phase == PHASE_RUNNING) {
        ask_exit_status(container);
    } else if (container->phase == PHASE_PREPARING) {
        error_set(&early, ERROR_SANDBOX, "the container went away before it could be started");
        fail_unless_outage(container, &early);
    }
}

static void on_attach_overdue(void *context)
{
    struct error err;

    error_set(&err, ERROR_UNAVAILABLE, "no answer to an attach in %d s", ENGINE_SLOW_MS / 1000);
    on_attach_failed(context, &err);
}

static void attach(struct docker_container *container)
{
    static const struct stream_events events = {.data = on_attach_data, .failed = on_attach_failed};
    struct engine *engine = &container->docker->engine;

    container->stream = stream_open(engine->net, &engine->host.endpoint, &events, container);
    buf_printf(stream_output(container->stream),
               "POST /v%s/containers/%s/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1\r\n"
               "Host: localhost\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n",
               engine->version, container->name);
    timer_start(container->attach_deadline, ENGINE_SLOW_MS);
}

static void on_uploaded(struct docker_container *container, const struct http_response *response)
{
    if (succeeded(container, response, "copy the guest into"))
        start_if_prepared(container);
}

static void prepare(struct docker_container *container)
{
    static const char *const headers[] = {"Content-Type: application/x-tar", NULL};
    enum upload_kind kind = upload_kind_for(container->spec);
    AUTO_FREE char *path =
        mem_format("/containers/%s/archive?path=%s", container->name, upload_destination(kind));
    struct error err;
    const struct buf *archive = upload_archive(&container->docker->uploads, kind, &err);

    if (!archive) {
        fail(container, &err);
        return;
    }
    container->phase = PHASE_PREPARING;
    attach(container);
    ask(container,
        (struct http_request){.method = "PUT", .path = path, .headers = headers, .body = buf_slice(archive)},
        on_uploaded);
}

/* Creating */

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
        fail_unless_outage(container, err);
    else
        create(container);
}

static void on_image_missing(struct docker_container *container)
{
    const struct spec *spec = container->spec;
    struct error err;

    container->may_exist = false;
    if (spec->pull_policy != PULL_NEVER && !container->has_fetched) {
        image_fetch(&container->docker->images, spec, &container->image);
        return;
    }
    error_set(&err, ERROR_IMAGE, "the engine does not have the image `%s`%s", spec->image,
              container->has_fetched ? ", even after pulling it"
                                     : "; pull or build it there, or change `pull_policy` from `never`");
    fail(container, &err);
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
    if (accept_warnings(container, json_get(answer, "Warnings"), &err))
        prepare(container);
    else
        fail(container, &err);
}

static void create(struct docker_container *container)
{
    static const char *const headers[] = {"Content-Type: application/json", NULL};
    struct docker *docker = container->docker;
    const struct create_request request = {container->spec, docker->worker, container->rule,
                                           docker->runtime.cores};
    AUTO_FREE char *path = mem_format("/containers/create?name=%s", container->name);
    AUTO_BUF struct buf body = {0};

    create_write_body(&body, &request);
    container->may_exist = true;
    ask(container,
        (struct http_request){.method = "POST", .path = path, .headers = headers, .body = buf_slice(&body)},
        on_created);
}

static void choose_name(struct docker_container *container)
{
    uint64_t number = uv_hrtime();

    uv_random(NULL, NULL, &number, sizeof(number), 0, NULL);
    snprintf(container->name, sizeof(container->name), "toolq-%016" PRIx64, number);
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
        .image = {.done = on_fetched},
        .attach_deadline = timer_new(docker->loop, on_attach_overdue, container),
        .check = {.passed = on_check_passed},
        .report = {.run = report, .context = container},
    };
    choose_name(container);
    DL_APPEND(docker->containers, container);
    if (!engine_is_up(&docker->engine))
        fail(container, &runtime->outage);
    else if (image_is_stale(&docker->images, spec))
        image_fetch(&docker->images, spec, &container->image);
    else
        create(container);
    return &container->base;
}

void docker_container_write(struct container *base, struct slice bytes)
{
    struct docker_container *container = CONTAINER_OF(base, struct docker_container, base);

    if (container->stream)
        buf_append(stream_output(container->stream), bytes);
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

void docker_containers_lose_engine(struct docker *docker)
{
    struct docker_container *container;

    DL_FOREACH(docker->containers, container) {
        if (container->phase == PHASE_ABANDONED)
            remove_container(container);
        else if (container->phase < PHASE_RUNNING || container->phase == PHASE_FAILING)
            fail(container, &docker->runtime.outage);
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
