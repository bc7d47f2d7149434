/* Real calls in a rule's sandbox. Those that test a limit go only a little past it, and end by themselves. */
#include "cli/doctor/doctor.h"

#include "base/json.h"
#include "cli/cli.h"
#include "cli/exchange.h"

#include <inttypes.h>

#define FIX_LIMIT "see what `docker info` warns of, and that the engine's host gives it the cgroup controller"

/* Larger limits take too long, or too much of the host, to reach. */
enum {
    MOST_MEMORY_BYTES = 512 << 20,
    MOST_PROCESSES = 512,
};

struct trial {
    struct doctor *doctor;
    struct config config;
    struct buf result;
};

static bool call(struct trial *trial, struct slice envelope)
{
    buf_clear(&trial->result);
    if (!trial->doctor->is_interrupted &&
        exchange_once(&trial->config, envelope, &trial->result, NULL) != CLI_OK)
        trial->doctor->is_interrupted = true;
    return !trial->doctor->is_interrupted;
}

static struct slice member(const struct trial *trial, const char *outer, const char *inner)
{
    struct slice value = json_get(buf_slice(&trial->result), outer);

    return inner ? json_get(value, inner) : value;
}

static bool run_script(struct trial *trial, const char *script)
{
    AUTO_BUF struct buf envelope = {0};

    buf_append_text(
        &envelope,
        "{\"tool\":\"shell\",\"timeout_seconds\":60,\"arguments\":{\"command\":[\"/bin/sh\",\"-c\",");
    json_quote(&envelope, slice_of(script));
    buf_append_text(&envelope, "]}}");
    return call(trial, buf_slice(&envelope));
}

/* The script succeeds only by getting past the limit. */
static void judge(struct trial *trial, const char *option, bool has_bitten)
{
    AUTO_FREE char *error = json_to_text(member(trial, "error", NULL));

    if (has_bitten)
        report_ok(trial->doctor, option, "it stopped a call that went past it");
    else if (!error)
        report_failure(trial->doctor, option, FIX_LIMIT, "a call went past it, and was not stopped");
    else
        report_warning(trial->doctor, option, "try it with an image that has /bin/sh and `sleep`",
                       "it could not be tried: %s", error);
}

static void try_memory(struct trial *trial, int64_t limit)
{
    AUTO_FREE char *script =
        mem_format("x=x; n=1; while [ $n -le %" PRId64 " ]; do x=$x$x; n=$((n * 2)); done", limit);

    if (run_script(trial, script))
        judge(trial, "mem_limit", json_string_is(member(trial, "metadata", "error_kind"), "oom"));
}

static void try_processes(struct trial *trial, int64_t limit)
{
    AUTO_FREE char *script = mem_format(
        "sleep 0 || exit; n=0; while [ $n -le %" PRId64 " ]; do sleep 60 & n=$((n + 1)); done", limit);

    if (!run_script(trial, script))
        return;

    AUTO_FREE char *complaint = json_to_text(member(trial, "result", "stderr"));

    judge(trial, "pids_limit", complaint && strstr(complaint, "fork"));
}

static bool try_ping(struct trial *trial)
{
    if (!call(trial, SLICE("{\"tool\":\"ping\",\"timeout_seconds\":60}")))
        return false;

    AUTO_FREE char *error = json_to_text(member(trial, "error", NULL));

    if (error)
        report_failure(trial->doctor, "call", "change the option or the host's setting that this error names",
                       "%s", error);
    else
        report_ok(trial->doctor, "call", "a sandbox started and answered");
    return !error;
}

/* The copy has an engine pull and build nothing, and has no volumes, which it would create if they were
 * missing. */
void check_calls(struct doctor *doctor, const struct spec *spec)
{
    struct spec copy = *spec;
    struct trial trial = {.doctor = doctor, .config = *doctor->config};

    copy.references = 1;
    if (spec->executor == EXECUTOR_DOCKER)
        copy.pull_policy = PULL_NEVER;
    copy.recipe = (struct recipe){0};
    copy.volumes = (struct strlist){0};
    trial.config.policy = policy_of_spec(&copy);
    trial.config.queue_count = 0;
    trial.config.store.redis = NULL;
    if (try_ping(&trial) && spec->executor != EXECUTOR_LOCAL && !spec->container_id) {
        if (spec->memory_bytes > 0 && spec->memory_bytes <= MOST_MEMORY_BYTES)
            try_memory(&trial, spec->memory_bytes);
        if (spec->pids_limit > 0 && spec->pids_limit <= MOST_PROCESSES)
            try_processes(&trial, spec->pids_limit);
    }
    policy_unref(trial.config.policy);
    buf_free(&trial.result);
}
