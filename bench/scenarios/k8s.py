"""`shell` in pods, on a one-node cluster."""

import contextlib
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness import PYTHON_IMAGE, Cluster, Namespace, restricted_pod, wait_for

from ..baselines import ARGV, bare_spawn
from ..lab import COMMAND, NO_QUOTA, OUTPUT, PING, Lab
from ..report import Row
from ..timing import Timing, time_calls

SHELL = ["--", COMMAND]
RESOURCES = {"limits": {"memory": "512Mi"}}  # toolq's default, for the Jobs


@contextlib.contextmanager
def worker(lab: Lab, namespace: Namespace, **options: Any) -> Iterator[None]:
    options |= {
        "image": PYTHON_IMAGE,
        "namespace": namespace.name,
        "kubeconfig_path": str(namespace.kubeconfig),
        "network_mode": "cluster",
        "nano_cpus": NO_QUOTA,
        "spares": 0,
    }
    with lab.worker({"policy": {"rules": {"builtin": {"name": "k8s", "options": options}}}}):
        yield
    wait_for(lambda: not namespace.pods())


def warm_pod(lab: Lab, namespace: Namespace) -> dict[str, Timing]:
    load = partial(lab.load, calls=lab.count(2000), warmup=lab.count(500), at_once=1)
    with worker(lab, namespace, mode="warm", max_containers=1):
        return lab.in_turns(
            shell=partial(load, SHELL, OUTPUT),
            ping=partial(load, PING, None),
            spawn=partial(bare_spawn, lab, 2000),
        )


def new_pods(lab: Lab, namespace: Namespace) -> Timing:
    with worker(lab, namespace, mode="ephemeral"):
        return lab.load(SHELL, OUTPUT, lab.count(9), warmup=1, at_once=1)


def run_job(namespace: Namespace) -> None:
    """Watches the pod, whose end shows sooner than the Job's."""
    name = uuid.uuid4().hex
    spec = restricted_pod(*ARGV, image=PYTHON_IMAGE) | {"automountServiceAccountToken": False}
    spec["containers"][0]["resources"] = RESOURCES
    job = {"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": {"spec": spec}}}
    namespace.request("POST", "jobs", job)
    pods = namespace.watch("pods", f"job-name={name}")
    ended = next(pod for pod in pods if pod["status"]["phase"] in ("Succeeded", "Failed"))
    output = namespace.logs(ended["metadata"]["name"])
    namespace.request("DELETE", f"jobs/{name}", propagationPolicy="Background")
    if output != OUTPUT:
        raise RuntimeError(f"a Job printed {output!r}")


def jobs(lab: Lab, namespace: Namespace) -> Timing:
    timing = time_calls(partial(run_job, namespace), lab.count(9), 1)
    wait_for(lambda: not namespace.pods())
    return timing


def calls(lab: Lab) -> Iterator[Row]:
    """A warm pod beside a ping and a bare spawn, and a new one beside a Job for each call"""
    with Cluster() as cluster, cluster.namespace(lab.toolq.directory) as namespace:
        warm = warm_pod(lab, namespace)
        cold = lab.in_turns(pod=partial(new_pods, lab, namespace), job=partial(jobs, lab, namespace))

    work, shell = "`shell`, `warm`, in a pod", warm["shell"]
    floor = warm["ping"].p50 + warm["spawn"].p50
    yield Row(f"{work}, p50", "ms", shell.p50, "`ping` + bare spawn", floor, excess_at_most=1)
    yield Row(f"{work}, p50", "ms", shell.p50, "`ping`", warm["ping"].p50)
    yield Row(f"{work}, p99", "ms", shell.p99, "`ping`", warm["ping"].p99)
    yield Row(f"{work}, p50", "ms", shell.p50, "a Job for each call", cold["job"].p50)
    yield Row("A new pod's first answer, p50", "ms", cold["pod"].p50, "a Job for each call", cold["job"].p50)
