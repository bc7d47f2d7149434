/* Checks of each engine, and of the sandboxes that it is to make. */
#include "cli/doctor/doctor.h"

#include "base/json.h"
#include "config/remote.h"
#include "net/http.h"

struct examined {
    struct admin *admin;
    struct buf info; /* the answer to /info */
};

static struct slice unquoted(struct slice string)
{
    return json_type(string) == JSON_STRING ? (struct slice){string.data + 1, string.size - 2} : SLICE("?");
}

static bool check_engine(struct doctor *doctor, struct examined *engine, const char *host)
{
    struct error err;

    engine->admin = admin_open(host, &err);
    report_subject(doctor, "engine %s", engine->admin ? admin_url(engine->admin) : host ?: "of the Docker context");
    if (!engine->admin || !admin_get(engine->admin, "/info", &engine->info, &err)) {
        report_failure(
            doctor, "connection",
            "start the engine and let this user at its socket, or correct `docker_host` or DOCKER_HOST", "%s",
            err.message);
        return false;
    }

    struct slice info = buf_slice(&engine->info);
    struct slice protections = json_get(info, "SecurityOptions");

    report_ok(doctor, "connection", "version %.*s, cgroups v%.*s by %.*s",
              SLICE_BRIEF(unquoted(json_get(info, "ServerVersion"))),
              SLICE_BRIEF(unquoted(json_get(info, "CgroupVersion"))),
              SLICE_BRIEF(unquoted(json_get(info, "CgroupDriver"))));
    if (protections.size == 0 || !memmem(protections.data, protections.size, "seccomp", strlen("seccomp")))
        report_warning(doctor, "seccomp", "use an engine and a kernel that have seccomp",
                       "tool code may make any system call");
    return true;
}

static void check_controllers(struct doctor *doctor, struct slice info, const struct spec *spec)
{
    const struct {
        const char *ability, *option, *controller;
        int64_t limit;
    } limits[] = {
        {"MemoryLimit", "mem_limit", "memory", spec->memory_bytes},
        {"CpuCfsQuota", "nano_cpus", "cpu", spec->nano_cpus},
        {"PidsLimit", "pids_limit", "pids", spec->pids_limit},
    };

    for (size_t i = 0; i < ARRAY_SIZE(limits); i++) {
        AUTO_FREE char *fix =
            mem_format("enable the cgroup controller `%s` on the engine's host, or set `%s` to 0",
                       limits[i].controller, limits[i].option);

        if (limits[i].limit == 0)
            report_warning(doctor, "limits", "set it, unless you trust the tool's code",
                           "there is no `%s`, so one call can starve the host", limits[i].option);
        else if (slice_equal(json_get(info, limits[i].ability), SLICE("false")))
            report_failure(doctor, "limits", fix, "the engine cannot enforce `%s`", limits[i].option);
    }
    if (spec->memory_bytes > 0 && slice_equal(json_get(info, "SwapLimit"), SLICE("false")))
        report_warning(doctor, "limits", "boot the engine's host with `swapaccount=1`, or give it no swap",
                       "swap does not count towards `mem_limit`");
}

/* Nothing is pulled or built. */
static bool check_image(struct doctor *doctor, struct admin *admin, const struct spec *spec)
{
    AUTO_FREE char *path = mem_format("/images/%s/json", spec->image);
    AUTO_BUF struct buf image = {0};
    struct error err;

    if (!admin_get(admin, path, &image, &err))
        report_failure(doctor, "image", "correct `image`, or see the engine's log", "%s", err.message);
    else if (image.size > 0)
        report_ok(doctor, "image", "the engine has %s", spec->image);
    else if (recipe_needs_build(&spec->recipe))
        report_warning(doctor, "image", "run `toolq image build`",
                       "%s is not built yet, so no call was tried", spec->image);
    else
        report_problem(doctor, spec->pull_policy == PULL_NEVER ? VERDICT_FAILED : VERDICT_WARNING, "image",
                       "put it there, with `docker pull` or `docker load`",
                       "the engine lacks %s, so no call was tried", spec->image);
    return image.size > 0;
}

static bool check_borrowed(struct doctor *doctor, struct admin *admin, const struct spec *spec)
{
    AUTO_FREE char *name = http_escape(spec->container_id);
    AUTO_FREE char *path = mem_format("/containers/%s/json", name);
    AUTO_BUF struct buf answer = {0};
    struct error err;
    bool is_answered = admin_get(admin, path, &answer, &err);
    struct slice container = buf_slice(&answer);

    if (!is_answered || !json_is_true(json_get(json_get(container, "State"), "Running"))) {
        report_failure(doctor, "container", "start it, or correct `container_id`", "%s: %s",
                       spec->container_id, is_answered ? "it is not running" : err.message);
        return false;
    }

    AUTO_FREE char *network_mode = json_to_text(json_get(json_get(container, "HostConfig"), "NetworkMode"));

    check_exposure(doctor, spec, network_mode ?: "default");
    return true;
}

static void check_container_rule(struct doctor *doctor, const struct examined *engine,
                                 const struct spec *spec)
{
    if (!spec->container_id)
        check_exposure(doctor, spec, spec->network_mode);
    if (!engine)
        return;
    if (!spec->container_id)
        check_controllers(doctor, buf_slice(&engine->info), spec);
    if ((spec->container_id ? check_borrowed : check_image)(doctor, engine->admin, spec))
        check_calls(doctor, spec);
}

static const struct spec *spec_at(const struct doctor *doctor, size_t index)
{
    return policy_rule(doctor->config->policy, index)->spec;
}

/* Makes a sandbox the subject, under the keys of all its rules. Returns false if an earlier rule has it. */
static bool introduce(struct doctor *doctor, size_t index)
{
    const struct policy *policy = doctor->config->policy;
    AUTO_BUF struct buf keys = {0};

    for (size_t i = 0; i < policy_rule_count(policy); i++) {
        const struct rule *rule = policy_rule(policy, i);

        if (strcmp(rule->spec->digest, spec_at(doctor, index)->digest) != 0)
            continue;
        if (i < index)
            return false;
        buf_printf(&keys, "%s%s %s", keys.size > 0 ? ", " : "", rule->is_executor ? "executor" : "rule",
                   rule->key);
    }
    report_subject(doctor, "%s", buf_text(&keys));
    return true;
}

static bool uses_engine(const struct spec *spec, const char *host)
{
    return spec->executor == EXECUTOR_DOCKER && slice_equal(slice_of(spec->docker_host), slice_of(host));
}

static void check_engine_and_rules(struct doctor *doctor, const char *host)
{
    struct examined engine = {0};
    bool is_up = check_engine(doctor, &engine, host);

    for (size_t i = 0; i < policy_rule_count(doctor->config->policy) && !doctor->is_interrupted; i++)
        if (uses_engine(spec_at(doctor, i), host) && introduce(doctor, i))
            check_container_rule(doctor, is_up ? &engine : NULL, spec_at(doctor, i));
    admin_close(engine.admin);
    buf_free(&engine.info);
}

void check_rules(struct doctor *doctor)
{
    AUTO_STRLIST struct strlist hosts = {0}; /* the default one is empty */

    for (size_t i = 0; i < policy_rule_count(doctor->config->policy) && !doctor->is_interrupted; i++) {
        const struct spec *spec = spec_at(doctor, i);

        if (spec->executor == EXECUTOR_DOCKER && !strlist_has(&hosts, spec->docker_host ?: "")) {
            strlist_add(&hosts, spec->docker_host ?: "");
            check_engine_and_rules(doctor, spec->docker_host);
        } else if (spec->executor == EXECUTOR_LOCAL && introduce(doctor, i)) {
            report_warning(doctor, "isolation", "use `docker`, unless you trust the tool's code",
                           "`local` has none: tool code can read this configuration, and use the brokers");
            check_calls(doctor, spec);
        } else if (spec->executor == EXECUTOR_K8S && introduce(doctor, i)) {
            check_calls(doctor, spec);
        } else if (spec->remote && introduce(doctor, i)) {
            report_warning(doctor, "forwarding", "run `toolq doctor` there",
                           "calls go to %s, which was not tried", spec->remote->place);
        }
    }
}
