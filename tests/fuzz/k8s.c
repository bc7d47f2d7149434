/* Kubeconfig files, and what a cluster says of pods and policies. Nothing here connects to anything. */
#include "tests/fuzz/fuzz.h"

#include "runtime/k8s/api.h"
#include "runtime/k8s/isolation.h"
#include "runtime/k8s/status.h"
#include "runtime/k8s/yaml.h"

#include <sys/mman.h>
#include <unistd.h>

#define ALLOW_ALL "{\"spec\":{\"podSelector\":{},\"policyTypes\":[\"Egress\"],\"egress\":[{}]}}"

/* Loading opens none of the files that it names, and runs no plugin. */
FUZZ(kubeconfig)
{
    AUTO_BUF struct buf json = {0};
    CLEANUP(kubeconfig_free) struct kubeconfig config;
    struct error err = {0};
    int file = memfd_create("kubeconfig", MFD_CLOEXEC);
    AUTO_FREE char *path = mem_format("/proc/self/fd/%d", file);
    bool is_yaml = yaml_to_json(&json, input, &err);

    if (is_yaml)
        require_json(buf_slice(&json));
    REQUIRE(write(file, input.data, input.size) == (ssize_t)input.size);
    if (kubeconfig_load(&config, path, &err))
        REQUIRE(is_yaml && config.namespace && !strpbrk(config.authority, " \r\n") &&
                !strpbrk(config.prefix, " \r\n"));
    else
        REQUIRE(err.kind == ERROR_INVALID && *err.message);
    close(file);
}

static void require_one_policy_to_open(struct slice policies, struct slice labels)
{
    AUTO_BUF struct buf more = {0};
    struct error err;

    buf_append_text(&more, "{\"items\":[");
    for (struct json_entry policy = json_entries(json_get(policies, "items")); json_next(&policy);) {
        buf_append(&more, policy.value);
        buf_append_byte(&more, ',');
    }
    buf_append_text(&more, ALLOW_ALL "]}");
    REQUIRE(!isolation_check(buf_slice(&more), labels, &err));
}

/* The input is both a pod and, by its `items`, a list of policies. */
FUZZ(pod)
{
    struct slice pod;
    struct error err = {0};

    if (!json_parse(input, &pod, &err))
        return;

    struct slice labels = api_field(pod, "metadata.labels");
    enum pod_status status = status_read(pod, false, input.size % 2, &err);

    REQUIRE(status == POD_PENDING || status == POD_RUNNING || (err.kind != ERROR_NONE && *err.message));
    REQUIRE(status_read(pod, true, false, &err) == POD_FAILED);
    REQUIRE(isolation_check(pod, labels, &err) || strstr(err.message, "should have no network"));
    require_one_policy_to_open(pod, labels);
}
