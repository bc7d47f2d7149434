"""A scenario is a function that yields rows. Its docstring is its line in --help."""

from collections.abc import Callable, Iterator

from ..lab import Lab
from ..report import Row
from . import (
    client,
    drain,
    ephemeral,
    files,
    http,
    k8s,
    kafka,
    kafka_faults,
    memory,
    parrot,
    payloads,
    python,
    sessions,
    shell,
    sleepers,
    soak,
    stock_client,
    streaming,
    submit,
    tail,
    workspaces,
)

SCENARIOS: dict[str, Callable[[Lab], Iterator[Row]]] = {
    "drain": drain.drain,
    "latency": shell.latency,
    "rate": shell.rate,
    "quota": shell.quota,
    "tail": tail.tail,
    "spare": ephemeral.spare,
    "ephemeral": ephemeral.sustained,
    "sessions": sessions.calls,
    "memory": memory.backlog,
    "soak": soak.soak,
    "sleepers": sleepers.sleepers,
    "python": python.start,
    "preload": python.preloaded,
    "parrot": parrot.compare,
    "files": files.tools,
    "large": payloads.large,
    "sizes": payloads.sizes,
    "submit": submit.batch,
    "http": http.beside_redis,
    "client": client.transports,
    "streaming": streaming.first_byte,
    "stock_client": stock_client.redis,
    "workspaces": workspaces.apart,
    "k8s": k8s.calls,
    "kafka-rate": kafka.rate,
    "kafka-latency": kafka.latency,
    "kafka-faults": kafka_faults.faults,
}
