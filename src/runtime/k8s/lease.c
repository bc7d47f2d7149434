#include "runtime/k8s/lease.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/random.h"

#include <inttypes.h>
#include <math.h>

enum {
    RENEWALS_PER_TERM = 4
};

static void become(struct lease *lease, enum lease_state state)
{
    lease->state = state;
    lease->changed(lease->context);
}

static void lose(struct lease *lease, const struct error *err, const char *context)
{
    timer_stop(lease->renewal);
    lease->failure = *err;
    error_wrap(&lease->failure, "%s", context);
    become(lease, LEASE_LOST);
}

static void renew_later(struct lease *lease)
{
    timer_start(lease->renewal, (uint64_t)lease->seconds * 1000 / RENEWALS_PER_TERM);
}

static bool is_over(struct slice job)
{
    for (struct json_entry condition = json_entries(api_field(job, "status.conditions"));
         json_next(&condition);)
        if (json_string_is(json_get(condition.value, "reason"), "DeadlineExceeded"))
            return true;
    return api_field(job, "metadata.deletionTimestamp").size > 0;
}

static void on_renewed(void *context, UNUSED int status, struct slice job, const struct error *err)
{
    static const struct error expired = {ERROR_SANDBOX, "it has expired"};
    struct lease *lease = context;

    if (err ? err->kind != ERROR_UNAVAILABLE : is_over(job))
        lose(lease, err ?: &expired, "cannot renew the Job that owns the worker's pods");
    else
        renew_later(lease);
}

/* The deadline counts from the Job's start, so no two clocks need agree. */
static void renew(void *context)
{
    struct lease *lease = context;
    AUTO_FREE char *patch =
        mem_format("{\"spec\":{\"activeDeadlineSeconds\":%" PRId64 "}}",
                   (clock_now_us() - lease->asked_at_us) / US_PER_SECOND + 1 + lease->seconds);

    api_send(lease->api, &lease->call, (struct api_request){"PATCH", API_JOBS, lease->name, slice_of(patch)},
             on_renewed, lease);
}

static void on_usher_made(void *context, UNUSED int status, UNUSED struct slice object,
                          const struct error *err)
{
    struct lease *lease = context;

    if (err) {
        lose(lease, err, "cannot create the ConfigMap that pods start from");
        return;
    }
    renew_later(lease);
    become(lease, LEASE_HELD);
}

static void on_job_made(void *context, UNUSED int status, struct slice job, const struct error *err)
{
    struct lease *lease = context;
    AUTO_BUF struct buf body = {0};

    if (err) {
        lose(lease, err, "cannot create the Job that owns the worker's pods");
        return;
    }
    lease->ownership.lease_uid = lease->uid = json_to_text(api_field(job, "metadata.uid"));
    manifest_write_usher(&body, &lease->ownership);
    api_send(lease->api, &lease->call, (struct api_request){"POST", API_CONFIG_MAPS, NULL, buf_slice(&body)},
             on_usher_made, lease);
}

struct lease *lease_open(struct api *api, struct ownership whose, const struct spec *spec,
                         loop_callback *changed, void *context)
{
    struct lease *lease = mem_alloc(sizeof(*lease));
    AUTO_BUF struct buf body = {0};

    *lease = (struct lease){
        .ownership = whose,
        .api = api,
        .renewal = timer_new(net_loop(api->net), renew, lease),
        .name = random_name("toolq-lease", '-'),
        .seconds = (int64_t)ceil(spec->pod.lease_seconds),
        .asked_at_us = clock_now_us(),
        .changed = changed,
        .context = context,
    };
    lease->ownership.lease = lease->name;
    manifest_write_lease(&body, &lease->ownership, spec, lease->seconds);
    api_send(api, &lease->call, (struct api_request){"POST", API_JOBS, NULL, buf_slice(&body)}, on_job_made,
             lease);
    return lease;
}

void lease_close(struct lease *lease)
{
    api_cancel(&lease->call);
    timer_free(lease->renewal);
    free(lease->name);
    free(lease->uid);
    free(lease);
}
