"""Real servers and the real binary, for the system tests and the benchmarks. See docs/testing.md."""

from .certificates import make_certificates
from .client import Client, Result, python, shell
from .cluster import MANIFESTS, Cluster, ClusterError, Namespace, restricted_pod, shared_cluster
from .engine import BUSYBOX_IMAGE, PYTHON_IMAGE, SCIENCE_IMAGE, Engine, EngineError, podman
from .http_client import HttpClient
from .images import Images, Registry
from .kafka_broker import KafkaClient, KafkaServer, KafkaTopics
from .parrot import PARROT_IMAGE, Parrot, parrot_engine
from .paths import BINARY, ROOT
from .process import free_port, wait_for, with_growing_timeout
from .product import Toolq, Worker
from .proxy import Proxy
from .receiver import Receiver
from .redis_broker import RedisClient, RedisServer, from_conda
from .sentinel import Sentinel

__all__ = [
    "BINARY",
    "BUSYBOX_IMAGE",
    "MANIFESTS",
    "PARROT_IMAGE",
    "PYTHON_IMAGE",
    "ROOT",
    "SCIENCE_IMAGE",
    "Client",
    "Cluster",
    "ClusterError",
    "Engine",
    "EngineError",
    "HttpClient",
    "Images",
    "KafkaClient",
    "KafkaServer",
    "KafkaTopics",
    "Namespace",
    "Parrot",
    "Proxy",
    "Receiver",
    "RedisClient",
    "RedisServer",
    "Registry",
    "Result",
    "Sentinel",
    "Toolq",
    "Worker",
    "free_port",
    "from_conda",
    "make_certificates",
    "parrot_engine",
    "podman",
    "python",
    "restricted_pod",
    "shared_cluster",
    "shell",
    "wait_for",
    "with_growing_timeout",
]
