"""Configs for the tests of the `k8s` executor."""

from harness import PYTHON_IMAGE


def k8s(namespace, max_attempts=None, **options):
    """A config that starts only the pods that calls need. They have a network unless the options say not."""
    usual = {"kubeconfig_path": str(namespace.kubeconfig), "network_mode": "cluster", "spares": 0}
    rule = {"name": "k8s", "options": usual | options, "max_attempts": max_attempts}
    return {"policy": {"defaults": {"image": PYTHON_IMAGE}, "rules": {"*": rule}}}


def tool_container(pod):
    return next(container for container in pod["spec"]["containers"] if container["name"] == "tool")


def leftovers(namespace):
    return [item for kind in ("pods", "jobs", "configmaps") for item in namespace.list(kind, "toolq.managed")]
