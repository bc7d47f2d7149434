/* Whether the cluster is up, and what its pods have in common. */
#include "runtime/k8s/cluster.h"

#include "base/json.h"
#include "base/log.h"
#include "base/random.h"
#include "runtime/k8s/pod.h"

enum {
    FIRST_RETRY_MS = 100,
    LAST_RETRY_MS = 2000,

    /* The scheduler finds a pod its cores, so only `max_containers` bounds a pool. */
    BOUNDLESS_CORES = 1 << 20,
    STARTS_AT_ONCE = 8,
};

static void review_soon(void *context)
{
    struct cluster *cluster = context;

    loop_defer(cluster->loop, &cluster->review);
}

static void tell(void *context)
{
    struct runtime *runtime = context;

    runtime->changed(runtime->context);
}

static void become(struct cluster *cluster, enum runtime_state state)
{
    cluster->runtime.state = state;
    loop_defer(cluster->loop, &cluster->tell);
    review_soon(cluster);
}

static void forget_policies(struct cluster *cluster)
{
    api_watch_close(&cluster->policy_watch);
    api_cancel(&cluster->policy_list);
    buf_clear(&cluster->policies);
}

void cluster_lost(struct cluster *cluster, const struct error *cause)
{
    struct runtime *runtime = &cluster->runtime;

    api_watch_close(&cluster->pod_watch);
    forget_policies(cluster);
    error_set(&runtime->outage, ERROR_UNAVAILABLE, "the Kubernetes API at %s is unavailable: %s",
              cluster->api.config.server, cause->message);
    if (!timer_is_set(cluster->retry))
        timer_back_off(cluster->retry, &cluster->retry_ms, LAST_RETRY_MS);
    if (runtime->state == RUNTIME_DOWN)
        return;
    log_warning("%s", runtime->outage.message);
    become(cluster, RUNTIME_DOWN);
}

/* NetworkPolicies */

static void fail_policies(struct cluster *cluster, const struct error *err)
{
    if (err->kind == ERROR_UNAVAILABLE) {
        cluster_lost(cluster, err);
        return;
    }
    forget_policies(cluster);
    cluster->policy_failure = *err;
    error_wrap(&cluster->policy_failure, "cannot tell whether a NetworkPolicy keeps the pod offline");
    review_soon(cluster);
}

static void on_policies(void *context, UNUSED int status, struct slice list, const struct error *err)
{
    struct cluster *cluster = context;

    if (err) {
        fail_policies(cluster, err);
        return;
    }
    buf_clear(&cluster->policies);
    buf_append(&cluster->policies, list.size > 0 ? list : SLICE("{}"));
    review_soon(cluster);
}

/* A watch does not say when it has told of all that exists, so it only prompts a listing. */
static void list_policies(void *context)
{
    struct cluster *cluster = context;

    api_send(&cluster->api, &cluster->policy_list,
             (struct api_request){.method = "GET", .resource = API_NETWORK_POLICIES}, on_policies, cluster);
}

static void on_policy_changed(void *context, UNUSED struct slice object, UNUSED bool is_deleted)
{
    list_policies(context);
}

static void on_policy_watch_ended(void *context, const struct error *err)
{
    if (err)
        fail_policies(context, err);
    else
        cluster_follow_policies(context);
}

void cluster_follow_policies(struct cluster *cluster)
{
    static const struct api_watch_events events = {list_policies, on_policy_changed, on_policy_watch_ended};

    cluster->wants_policies = true;
    if (cluster->policy_watch.exchange)
        return;
    cluster->policy_failure.kind = ERROR_NONE;
    api_watch_open(&cluster->api, &cluster->policy_watch, API_NETWORK_POLICIES, "", &events, cluster);
}

/* The connection */

static void on_pod_watch_opened(void *context)
{
    struct cluster *cluster = context;

    if (cluster->runtime.state == RUNTIME_UP)
        return;
    log_info("connected to the Kubernetes API at %s (namespace %s)", cluster->api.config.server,
             cluster->api.namespace);
    timer_stop(cluster->retry);
    become(cluster, RUNTIME_UP);
    if (cluster->wants_policies)
        cluster_follow_policies(cluster);
}

static void on_pod_changed(void *context, struct slice object, bool is_deleted)
{
    struct cluster *cluster = context;

    /* Only now is it known to take pods, and not merely watches. */
    cluster->retry_ms = FIRST_RETRY_MS;
    pods_observe(cluster, object, is_deleted);
}

static void watch_pods(void *context, const struct error *err)
{
    static const struct api_watch_events events = {on_pod_watch_opened, on_pod_changed, watch_pods};
    struct cluster *cluster = context;
    AUTO_FREE char *selector = mem_format(LABEL_OWNER "=%s", cluster->owner);

    if (err)
        cluster_lost(cluster, err);
    else
        api_watch_open(&cluster->api, &cluster->pod_watch, API_PODS, selector, &events, cluster);
}

static void on_login(void *context)
{
    const struct error *failure = &((struct cluster *)context)->api.login.failure;

    watch_pods(context, failure->kind == ERROR_NONE ? NULL : failure);
}

static void log_in(void *context)
{
    login_renew(&((struct cluster *)context)->api.login);
}

/* Leases */

struct lease *cluster_hold_lease(struct cluster *cluster, const struct spec *spec)
{
    const struct ownership whose = {.worker = cluster->worker, .owner = cluster->owner};

    if (!cluster->lease || cluster->lease->state == LEASE_LOST)
        cluster->lease = lease_open(&cluster->api, whose, spec, review_soon, cluster);
    cluster->lease->holders++;
    return cluster->lease;
}

bool cluster_drop_lease(struct cluster *cluster, struct lease *lease)
{
    if (--lease->holders > 0)
        return false;
    if (cluster->lease == lease)
        cluster->lease = NULL;
    lease_close(lease);
    return true;
}

/* The runtime */

static void close_cluster(struct runtime *runtime)
{
    struct cluster *cluster = CONTAINER_OF(runtime, struct cluster, runtime);

    pods_discard(cluster);
    api_watch_close(&cluster->pod_watch);
    forget_policies(cluster);
    buf_free(&cluster->policies);
    timer_free(cluster->retry);
    loop_cancel(cluster->loop, &cluster->tell);
    loop_cancel(cluster->loop, &cluster->review);
    login_close(&cluster->api.login);
    kubeconfig_free(&cluster->api.config);
    free(cluster->api.namespace);
    free(cluster->owner);
    free(cluster);
}

struct runtime *k8s_runtime_open(struct net *net, const struct pod_options *options, const char *worker,
                                 struct error *err)
{
    static const struct runtime_ops ops = {pod_start, pod_write, pod_destroy, close_cluster};
    struct cluster *cluster = mem_alloc(sizeof(*cluster));
    struct api *api = &cluster->api;

    if (!kubeconfig_load(&api->config, options->kubeconfig_path, err)) {
        kubeconfig_free(&api->config);
        free(cluster);
        return NULL;
    }
    cluster->runtime = (struct runtime){.ops = &ops, .cores = BOUNDLESS_CORES, .most_starts = STARTS_AT_ONCE};
    cluster->loop = net_loop(net);
    cluster->worker = worker;
    cluster->owner = random_name("w", '-');
    cluster->retry = timer_new(cluster->loop, log_in, cluster);
    cluster->retry_ms = FIRST_RETRY_MS;
    cluster->tell = (struct deferred){.run = tell, .context = &cluster->runtime};
    cluster->review = (struct deferred){.run = pods_review, .context = cluster};
    api->net = net;
    api->namespace = http_escape(options->namespace ?: api->config.namespace);
    login_open(&api->login, cluster->loop, &api->config, on_login, cluster);
    log_in(cluster);
    return &cluster->runtime;
}
