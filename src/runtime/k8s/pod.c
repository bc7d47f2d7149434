#include "runtime/k8s/pod.h"

#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "guest/binary.h"
#include "guest/usher/usher.h"
#include "runtime/k8s/exec.h"
#include "runtime/k8s/isolation.h"
#include "runtime/k8s/status.h"

#include <stdio.h>
#include <uthash.h>

/* A container's exit takes a few seconds to show in its pod's status. */
enum {
    EXPLANATION_PATIENCE_MS = 10000
};

enum phase {
    PHASE_WAITING, /* for its lease, and for the NetworkPolicies if it is to be offline */
    PHASE_STARTING,
    PHASE_CONNECTING,
    PHASE_RUNNING,
    PHASE_ENDED, /* the exec has; the status may yet say why */
    PHASE_FAILED,
    PHASE_REMOVING,
};

struct pod {
    struct container base; /* its id is the pod's name */
    struct cluster *cluster;
    const struct spec *spec; /* NULL for a stray, as are the next four */
    char *rule;
    const struct container_events *events;
    void *context;
    struct lease *lease;

    enum phase phase;
    bool has_opened_lease; /* whose Job has this pod's spec as its template */
    bool may_exist;
    bool is_unschedulable;
    bool has_stopped; /* its status has said all that it will */
    struct buf labels;
    struct api_call call;
    struct exec *exec;
    struct timer *deadline;
    struct timer *schedule_deadline;
    struct error failure; /* before PHASE_FAILED, what to report if a deadline passes */
    struct deferred report;
    UT_hash_handle hh;
};

/* Ending */

static void stop_waiting(struct pod *pod)
{
    api_cancel(&pod->call);
    exec_close(pod->exec);
    pod->exec = NULL;
    timer_stop(pod->deadline);
    timer_stop(pod->schedule_deadline);
    loop_cancel(pod->cluster->loop, &pod->report);
}

static void release(struct pod *pod)
{
    stop_waiting(pod);
    HASH_DEL(pod->cluster->pods, pod);
    timer_free(pod->deadline);
    timer_free(pod->schedule_deadline);
    buf_free(&pod->labels);
    free(pod->rule);
    free(pod);
}

static void report(void *context)
{
    struct pod *pod = context;
    const struct container_events *events = pod->events;
    void *owner = pod->context;

    if (pod->phase == PHASE_FAILED) {
        events->failed(owner, &pod->failure);
        return;
    }
    release(pod);
    if (events)
        events->destroyed(owner);
}

static void fail(struct pod *pod, const struct error *err)
{
    stop_waiting(pod);
    pod->phase = PHASE_FAILED;
    if (err != &pod->failure)
        pod->failure = *err;
    loop_defer(pod->cluster->loop, &pod->report);
}

static void fail_request(struct pod *pod, const struct error *err, const char *context)
{
    if (err->kind == ERROR_UNAVAILABLE)
        cluster_lost(pod->cluster, err);
    fail(pod, err);
    error_wrap(&pod->failure, "%s", context);
}

static void on_deadline(void *context)
{
    struct pod *pod = context;

    /* One way never to start is that someone has deleted the lease's ConfigMap. */
    if (pod->phase == PHASE_STARTING && !pod->is_unschedulable && pod->cluster->lease == pod->lease)
        pod->cluster->lease = NULL;
    fail(pod, &pod->failure);
}

static void await_explanation(struct pod *pod)
{
    timer_start(pod->deadline, EXPLANATION_PATIENCE_MS);
    pod->events->stopped(pod->context);
}

/* What cannot be deleted now is, later: a pod when the watch shows it, and a Job when it expires. */
static void delete_object(struct pod *pod, const char *resource, const char *name, api_callback *done)
{
    const struct api_request request = {
        "DELETE", resource, name, SLICE("{\"gracePeriodSeconds\":0,\"propagationPolicy\":\"Background\"}")};

    if (pod->cluster->runtime.state == RUNTIME_UP)
        api_send(&pod->cluster->api, &pod->call, request, done, pod);
    else
        done(pod, 0, (struct slice){0}, &pod->cluster->runtime.outage);
}

static void on_deleted(void *context, int status, UNUSED struct slice object, const struct error *err)
{
    struct pod *pod = context;
    struct lease *lease = pod->lease;
    AUTO_FREE char *job = lease ? mem_strdup(lease->name) : NULL;

    /* With no answer, the Job's deletion would only wait as long again. */
    if (err && status == 0 && pod->cluster->runtime.state == RUNTIME_UP)
        cluster_lost(pod->cluster, err);
    pod->lease = NULL;
    if (lease && cluster_drop_lease(pod->cluster, lease))
        delete_object(pod, API_JOBS, job, on_deleted);
    else
        loop_defer(pod->cluster->loop, &pod->report);
}

void pod_destroy(struct container *container)
{
    struct pod *pod = CONTAINER_OF(container, struct pod, base);

    stop_waiting(pod);
    pod->phase = PHASE_REMOVING;
    if (pod->may_exist)
        delete_object(pod, API_PODS, pod->base.id, on_deleted);
    else
        on_deleted(pod, 0, (struct slice){0}, NULL);
}

/* The exec */

static void on_exec_opened(void *context)
{
    struct pod *pod = context;

    pod->phase = PHASE_RUNNING;
    timer_stop(pod->deadline);
    exec_write(pod->exec, guest_binary());
    pod->events->started(pod->context);
}

static void on_exec_output(void *context, struct slice bytes)
{
    struct pod *pod = context;

    pod->events->data(pod->context, bytes);
}

/* A node that cannot be reached shows as an error of the server's, which is itself well. */
static void on_exec_ended(void *context, const struct error *err, bool has_last_words)
{
    struct pod *pod = context;
    struct cluster *cluster = pod->cluster;
    bool was_running = pod->phase == PHASE_RUNNING;

    stop_waiting(pod);
    pod->phase = PHASE_ENDED;
    error_set(&pod->failure, ERROR_SANDBOX, "%s%s",
              has_last_words ? ""
              : was_running  ? "the pod stopped: "
                             : "cannot open a channel to the pod: ",
              err->message);
    if (cluster->runtime.state != RUNTIME_UP)
        fail(pod, &cluster->runtime.outage);
    else if (has_last_words || pod->has_stopped || (!was_running && err->kind != ERROR_UNAVAILABLE))
        fail(pod, &pod->failure);
    else
        await_explanation(pod);
}

static void open_channel(struct pod *pod)
{
    static const struct exec_events events = {on_exec_opened, on_exec_output, on_exec_ended};
    AUTO_STRLIST struct strlist argv = {0};

    strlist_add(&argv, USHER_PATH);
    strlist_add(&argv, USHER_LEAD);
    strlist_adopt(&argv, mem_format("%zu", guest_binary().size));
    if (spec_is_offline(pod->spec))
        strlist_add(&argv, USHER_OFFLINE);
    pod->phase = PHASE_CONNECTING;
    pod->exec = exec_open(&pod->cluster->api, pod->base.id, CONTAINER_LINK, &argv, &events, pod);
}

void pod_write(struct container *container, struct slice bytes)
{
    struct pod *pod = CONTAINER_OF(container, struct pod, base);

    if (pod->exec)
        exec_write(pod->exec, bytes);
}

/* Starting */

static void on_created(void *context, int status, UNUSED struct slice object, const struct error *err)
{
    struct pod *pod = context;

    /* The name is ours alone, so it is there already if libcurl had to send the request again. */
    if (!err || (status == HTTP_CONFLICT && strstr(err->message, "already exists")))
        return;
    pod->may_exist = err->kind == ERROR_UNAVAILABLE;
    fail_request(pod, err, "cannot create a pod");
    if (status == HTTP_CONFLICT)
        pod->failure.kind = ERROR_UNAVAILABLE; /* with others, over a quota's count: no one is to blame */
}

static void create(struct pod *pod)
{
    AUTO_BUF struct buf body = {0};

    pod->phase = PHASE_STARTING;
    pod->may_exist = true;
    manifest_write_pod(&body, &pod->lease->ownership, pod->base.id, pod->spec, pod->rule);
    api_send(&pod->cluster->api, &pod->call, (struct api_request){"POST", API_PODS, NULL, buf_slice(&body)},
             on_created, pod);
}

/* Returns false if the pod may not go on, or not yet. */
static bool review_isolation(struct pod *pod)
{
    struct cluster *cluster = pod->cluster;
    struct error err;

    if (!spec_is_offline(pod->spec))
        return true;
    if (cluster->policy_failure.kind != ERROR_NONE)
        fail(pod, &cluster->policy_failure);
    else if (cluster->policies.size > 0 &&
             !isolation_check(buf_slice(&cluster->policies), buf_slice(&pod->labels), &err))
        fail(pod, &err);
    return pod->phase != PHASE_FAILED && cluster->policies.size > 0;
}

static void hold_lease(struct pod *pod)
{
    struct lease *former = pod->lease;

    pod->lease = cluster_hold_lease(pod->cluster, pod->spec);
    pod->has_opened_lease = pod->lease->holders == 1;
    if (former)
        cluster_drop_lease(pod->cluster, former); /* any Job of it expires */
}

/* A running pod's channel may well outlast the watch. */
static void review(struct pod *pod)
{
    const struct runtime *runtime = &pod->cluster->runtime;
    const struct lease *lease = pod->lease;

    if (pod->phase >= PHASE_FAILED)
        return;
    if (runtime->state != RUNTIME_UP && pod->phase != PHASE_RUNNING)
        fail(pod, &runtime->outage);
    else if (lease->state == LEASE_LOST && lease->failure.kind == ERROR_UNAVAILABLE)
        fail_request(pod, &lease->failure, "cannot create a pod");
    else if (lease->state == LEASE_LOST && pod->phase == PHASE_WAITING && !pod->has_opened_lease)
        hold_lease(pod); /* it may have been refused for another rule's options */
    else if (lease->state == LEASE_LOST)
        fail(pod, &lease->failure);
    else if (review_isolation(pod) && pod->phase == PHASE_WAITING && lease->state == LEASE_HELD)
        create(pod);
}

void pods_review(void *context)
{
    for (struct pod *pod = ((struct cluster *)context)->pods; pod; pod = pod->hh.next)
        review(pod);
}

static void expect_start(struct pod *pod)
{
    pod->is_unschedulable = false;
    timer_stop(pod->schedule_deadline);
    error_set(&pod->failure, ERROR_SANDBOX,
              "the pod %s did not start in %g s: see `kubectl get events`, or raise `start_timeout_seconds`",
              pod->base.id, pod->spec->pod.start_timeout_seconds);
}

/* A cluster that grows by itself does so for pods that stay. */
static void wait_for_node(struct pod *pod, const struct error *reason)
{
    if (!pod->is_unschedulable) {
        log_warning("rule `%s`: %s", pod->rule, reason->message);
        timer_start(pod->schedule_deadline, (uint64_t)(pod->spec->pod.schedule_timeout_seconds * 1000));
    }
    pod->is_unschedulable = true;
    pod->failure = *reason;
}

static void observe(struct pod *pod, struct slice object, bool is_deleted)
{
    struct error err;
    enum pod_status status = status_read(object, is_deleted, pod->phase >= PHASE_RUNNING, &err);

    /* Others may have changed them, and with them which policies apply. */
    buf_clear(&pod->labels);
    buf_append(&pod->labels, api_field(object, "metadata.labels"));

    /* While the exec is open, the last words of a pod that stopped are still to come. */
    if (status == POD_FAILED || (status == POD_STOPPED && pod->phase != PHASE_RUNNING)) {
        fail(pod, &err);
    } else if (status == POD_STOPPED) {
        pod->failure = err;
        if (!pod->has_stopped)
            await_explanation(pod);
        pod->has_stopped = true;
    } else {
        review_isolation(pod);
    }
    if (pod->phase == PHASE_STARTING && status == POD_UNSCHEDULABLE) {
        wait_for_node(pod, &err);
    } else if (pod->phase == PHASE_STARTING) {
        expect_start(pod);
        if (status == POD_RUNNING)
            open_channel(pod);
    }
}

static struct pod *add_pod(struct cluster *cluster, const char *name)
{
    struct pod *pod = mem_alloc(sizeof(*pod));

    pod->base.runtime = &cluster->runtime;
    snprintf(pod->base.id, sizeof(pod->base.id), "%s", name);
    pod->cluster = cluster;
    pod->deadline = timer_new(cluster->loop, on_deadline, pod);
    pod->schedule_deadline = timer_new(cluster->loop, on_deadline, pod);
    pod->report = (struct deferred){.run = report, .context = pod};
    HASH_ADD_STR(cluster->pods, base.id, pod);
    return pod;
}

void pods_observe(struct cluster *cluster, struct slice object, bool is_deleted)
{
    AUTO_FREE char *name = json_to_text(api_field(object, "metadata.name"));
    struct pod *pod;

    if (!name || strlen(name) >= sizeof(pod->base.id))
        return;
    HASH_FIND_STR(cluster->pods, name, pod);
    if (pod && pod->phase < PHASE_FAILED) {
        observe(pod, object, is_deleted);
    } else if (!pod && !is_deleted && api_field(object, "metadata.deletionTimestamp").size == 0) {
        pod = add_pod(cluster, name);
        pod->may_exist = true;
        pod_destroy(&pod->base);
    }
}

struct container *pod_start(struct runtime *runtime, const struct spec *spec, const char *rule,
                            const struct container_events *events, void *context)
{
    struct cluster *cluster = CONTAINER_OF(runtime, struct cluster, runtime);
    AUTO_FREE char *name = random_name("toolq", '-');
    struct pod *pod = add_pod(cluster, name);

    pod->spec = spec;
    pod->rule = mem_strdup(rule);
    pod->events = events;
    pod->context = context;
    hold_lease(pod);
    manifest_write_labels(&pod->labels, &pod->lease->ownership, spec, rule);
    expect_start(pod);
    timer_start(pod->deadline, (uint64_t)(spec->pod.start_timeout_seconds * 1000));
    if (spec_is_offline(spec))
        cluster_follow_policies(cluster);
    review(pod);
    return &pod->base;
}

void pods_discard(struct cluster *cluster)
{
    while (cluster->pods)
        release(cluster->pods);
}
