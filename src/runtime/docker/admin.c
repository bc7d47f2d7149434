#include "runtime/docker/admin.h"

#include "base/clock.h"
#include "base/json.h"
#include "runtime/docker/docker.h"
#include "runtime/docker/sweep.h"

enum {
    STATUS_MISSING = 404,
    STATUS_CONFLICT = 409,
};

struct admin {
    struct loop *loop;
    struct net *net;
    struct docker *docker;

    /* What is being waited for */
    bool is_done;
    struct error outcome;
    struct buf *answer;
    int status; /* of the last response, or 0 */
    struct image_wait wait;
};

static void wake(void *context)
{
    loop_stop(((struct admin *)context)->loop);
}

static void complete(struct admin *admin, const struct error *err)
{
    admin->is_done = true;
    admin->outcome = err ? *err : (struct error){0};
    wake(admin);
}

/* Fails if what was asked for does, or if the engine goes down. */
static bool await(struct admin *admin, struct error *err)
{
    const struct runtime *runtime = &admin->docker->runtime;

    admin->is_done = false;
    while (!admin->is_done && runtime->state == RUNTIME_UP)
        loop_run(admin->loop);
    *err = admin->is_done ? admin->outcome : runtime->outage;
    return err->kind == ERROR_NONE;
}

static bool reach_engine(struct admin *admin, const char *host, struct error *err)
{
    struct runtime *runtime = docker_runtime_open(admin->net, host, "", err);

    if (!runtime)
        return false;
    admin->docker = CONTAINER_OF(runtime, struct docker, runtime);
    sweep_disable(admin->docker->sweep);
    runtime->changed = wake;
    runtime->context = admin;
    while (runtime->state == RUNTIME_CONNECTING)
        loop_run(admin->loop);
    *err = runtime->outage;
    return runtime->state == RUNTIME_UP;
}

struct admin *admin_open(const char *host, struct error *err)
{
    struct admin *admin = mem_alloc(sizeof(*admin));

    admin->loop = loop_new(err);
    admin->net = admin->loop ? net_new(admin->loop, err) : NULL;
    if (admin->net && reach_engine(admin, host, err))
        return admin;
    admin_close(admin);
    return NULL;
}

void admin_close(struct admin *admin)
{
    if (!admin)
        return;
    if (admin->docker)
        admin->docker->runtime.ops->close(&admin->docker->runtime);
    net_free(admin->net);
    if (admin->loop)
        loop_free(admin->loop);
    free(admin);
}

static void on_fetched(struct image_wait *wait, const struct error *err)
{
    complete(CONTAINER_OF(wait, struct admin, wait), err);
}

bool admin_build(struct admin *admin, const struct spec *spec, build_log_observer *observer, bool *is_new,
                 struct error *err)
{
    struct images *images = &admin->docker->images;
    uint64_t builds = images->builds;

    images->build_observer = observer;
    admin->wait.done = on_fetched;
    image_fetch(images, spec, &admin->wait);

    bool ok = await(admin, err);

    image_cancel_wait(&admin->wait);
    *is_new = images->builds > builds;
    return ok;
}

static void on_answer(void *context, const struct http_response *response, const struct error *err)
{
    struct admin *admin = context;
    struct error cause;
    bool ok = engine_succeeded(response, err, ERROR_SYSTEM, &cause);

    admin->status = response ? response->status : 0;
    if (ok)
        buf_append(admin->answer, engine_json(response));
    complete(admin, ok ? NULL : &cause);
}

/* Leaves the JSON of the answer in `answer`. */
static bool ask(struct admin *admin, const char *method, const char *path, struct buf *answer,
                struct error *err)
{
    const struct http_request request = {.method = method, .path = path, .timeout_ms = ENGINE_SLOW_MS};
    struct http_exchange *exchange =
        engine_send(&admin->docker->engine, request, (struct http_events){.done = on_answer}, admin);

    admin->answer = answer;
    admin->status = 0;

    bool ok = await(admin, err);

    if (!admin->is_done)
        http_cancel(exchange);
    return ok;
}

bool admin_get(struct admin *admin, const char *path, struct buf *answer, struct error *err)
{
    return ask(admin, "GET", path, answer, err) || admin->status == STATUS_MISSING;
}

const char *admin_url(const struct admin *admin)
{
    return admin->docker->engine.host.url;
}

static bool has_string(struct slice array, const char *text)
{
    for (struct json_entry entry = json_entries(array); json_next(&entry);)
        if (json_string_is(entry.value, text))
            return true;
    return false;
}

static bool is_nameless(struct slice image)
{
    struct slice tags = json_get(image, "RepoTags");
    struct json_entry first = json_entries(tags);

    return !json_next(&first) || has_string(tags, "<none>:<none>");
}

/* An image that someone built on one of ours has our labels too, but another step after them. */
static bool ends_with_our_labels(struct admin *admin, const char *id)
{
    AUTO_FREE char *path = mem_format("/images/%s/history", id);
    AUTO_BUF struct buf history = {0};
    struct error ignored;

    if (!ask(admin, "GET", path, &history, &ignored))
        return false;

    struct json_entry newest = json_entries(buf_slice(&history));
    AUTO_FREE char *step = json_next(&newest) ? json_to_text(json_get(newest.value, "CreatedBy")) : NULL;

    return step && strstr(step, "LABEL ") && strstr(step, LABEL_IMAGE "=" RECIPE_REPOSITORY ":");
}

/* `kept` holds names and ids. */
static void add_if_unused(struct admin *admin, struct slice image, const struct strlist *kept,
                          struct strlist *unused)
{
    AUTO_FREE char *id = json_to_text(json_get(image, "Id"));
    AUTO_FREE char *name = json_to_text(json_get(json_get(image, "Labels"), LABEL_IMAGE));

    if (!id || !name || strlist_has(kept, id))
        return;
    if (is_nameless(image) && ends_with_our_labels(admin, id))
        strlist_add(unused, id);
    else if (has_string(json_get(image, "RepoTags"), name) && !strlist_has(kept, name) &&
             slice_starts_with(slice_of(name), SLICE(RECIPE_REPOSITORY ":")))
        strlist_add(unused, name);
}

bool admin_find_unused_images(struct admin *admin, const struct strlist *wanted, struct strlist *unused,
                              struct error *err)
{
    AUTO_FREE char *filters = http_escape("{\"label\":[\"" LABEL_IMAGE "\"]}");
    AUTO_FREE char *path = mem_format("/images/json?filters=%s", filters);
    AUTO_BUF struct buf images = {0};
    AUTO_BUF struct buf containers = {0};
    AUTO_STRLIST struct strlist kept = {0};

    if (!ask(admin, "GET", path, &images, err) ||
        !ask(admin, "GET", "/containers/json?all=1", &containers, err))
        return false;
    for (size_t i = 0; i < wanted->count; i++)
        strlist_add(&kept, wanted->items[i]);
    for (struct json_entry entry = json_entries(buf_slice(&containers)); json_next(&entry);)
        strlist_adopt(&kept, json_to_text(json_get(entry.value, "ImageID")) ?: mem_strdup(""));
    for (struct json_entry entry = json_entries(buf_slice(&images)); json_next(&entry);)
        add_if_unused(admin, entry.value, &kept, unused);
    return true;
}

bool admin_remove_image(struct admin *admin, const char *image, struct error *err)
{
    AUTO_FREE char *path = mem_format("/images/%s", image);
    AUTO_BUF struct buf answer = {0};

    return ask(admin, "DELETE", path, &answer, err) || error_wrap(err, "cannot remove the image %s", image);
}

static bool read_engine_clock(struct admin *admin, int64_t *wall_us, struct error *err)
{
    AUTO_BUF struct buf info = {0};

    if (!ask(admin, "GET", "/info", &info, err))
        return false;

    AUTO_FREE char *time = json_to_text(json_get(buf_slice(&info), "SystemTime"));

    return (time && clock_parse(time, wall_us)) ||
           error_set(err, ERROR_SYSTEM, "the engine does not tell its time, so no container's age is known");
}

/* `names` are as for `container_id`. */
static bool is_among(struct slice container, const char *id, const struct strlist *names)
{
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        AUTO_FREE char *rooted = mem_format("/%s", name + (*name == '/'));

        if (slice_starts_with(slice_of(id), slice_of(name)) ||
            has_string(json_get(container, "Names"), rooted))
            return true;
    }
    return false;
}

bool admin_find_abandoned(struct admin *admin, double age_seconds, const struct strlist *spared,
                          struct strlist *ids, struct error *err)
{
    AUTO_FREE char *path = sweep_list_path();
    AUTO_BUF struct buf containers = {0};
    int64_t now_us = 0;

    if (!read_engine_clock(admin, &now_us, err) || !ask(admin, "GET", path, &containers, err))
        return false;
    for (struct json_entry entry = json_entries(buf_slice(&containers)); json_next(&entry);) {
        AUTO_FREE char *id = json_to_text(json_get(entry.value, "Id"));
        double created = (double)json_count(json_get(entry.value, "Created"));

        if (id && (double)now_us / US_PER_SECOND - created >= age_seconds &&
            !is_among(entry.value, id, spared))
            strlist_add(ids, id);
    }
    return true;
}

bool admin_remove_abandoned(struct admin *admin, const char *id, bool *is_removed, struct error *err)
{
    AUTO_FREE char *path = sweep_removal_path(id);
    AUTO_BUF struct buf answer = {0};

    *is_removed = ask(admin, "DELETE", path, &answer, err);
    return *is_removed || admin->status == STATUS_MISSING || admin->status == STATUS_CONFLICT ||
           error_wrap(err, "cannot remove the container %.12s", id);
}
