"""The fixtures of the system tests. docs/testing.md describes them."""

import contextlib
import copy
import os
import subprocess
from pathlib import Path

import pytest

from harness import (
    PYTHON_IMAGE,
    ROOT,
    SCIENCE_IMAGE,
    Engine,
    Images,
    KafkaServer,
    Parrot,
    Proxy,
    Receiver,
    RedisServer,
    Registry,
    Toolq,
    parrot_engine,
    podman,
    shared_cluster,
)
from harness.conda import HAS_CONDA


def pytest_configure(config):
    config.addinivalue_line("markers", "every_broker: runs on Redis, and again on Kafka")
    config.addinivalue_line("markers", "plain: exercises little C, so CI runs it without the sanitizers")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("every_broker") and "broker" in metafunc.fixturenames:
        metafunc.parametrize("broker", ["redis", "kafka"], indirect=True)


def pytest_collection_modifyitems(items):
    if not HAS_CONDA:
        items[:] = [item for item in items if {"cluster", "compose"}.isdisjoint(item.fixturenames)]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    with shared_cluster(own if worker_id == "master" else own.parent) as shared:
        yield shared


@pytest.fixture
def namespace(cluster, tmp_path):
    with cluster.namespace(tmp_path) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def engine(worker_id):
    with podman(f"podman-{worker_id}") if os.environ.get("TOOLQ_TEST_PODMAN") else Engine() as shared:
        yield shared


@pytest.fixture
def own_engine():
    with Engine() as own:
        yield own


@pytest.fixture(scope="session")
def science_image(engine):
    engine.load("science")
    return SCIENCE_IMAGE


@pytest.fixture(scope="session")
def wheels():
    return Path(subprocess.check_output([ROOT / "scripts/image", "wheels"], text=True).strip())


@pytest.fixture(scope="session")
def parrot(tmp_path_factory):
    return Parrot(tmp_path_factory.mktemp("parrot"))


@pytest.fixture(scope="module", name="parrot_engine")
def engine_with_parrot_image():
    with parrot_engine() as only:
        yield only


@pytest.fixture
def images(engine):
    with Images(engine) as made:
        yield made


@pytest.fixture
def registry(images, tmp_path):
    with Registry(images, tmp_path) as server:
        yield server


@pytest.fixture
def private_registry(images, tmp_path):
    with Registry(images, tmp_path, private=True) as server:
        yield server


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def store(redis):
    """The config that makes `redis` the store."""
    return {"store_url": redis.url}


@pytest.fixture(scope="session")
def kafka_server(tmp_path_factory):
    with KafkaServer(tmp_path_factory.mktemp("kafka")) as shared:
        yield shared


@pytest.fixture
def kafka(kafka_server):
    with kafka_server.topics() as topics:
        yield topics


@pytest.fixture
def own_kafka(tmp_path):
    with KafkaServer(tmp_path / "kafka") as server, server.topics() as topics:
        yield topics


@pytest.fixture
def broker(request):
    """Has queue(**settings) and client(**names). It is Redis, unless the test asks for a Kafka."""
    asked = (name for name in ("own_kafka", "kafka") if name in request.fixturenames)
    return request.getfixturevalue(getattr(request, "param", None) or next(asked, "redis"))


@pytest.fixture
def client(broker):
    return broker.client()


@pytest.fixture
def proxy():
    with contextlib.ExitStack() as proxies:
        yield lambda server, path=None: proxies.enter_context(Proxy(server.address, path))


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def toolq(tmp_path):
    return Toolq(tmp_path)


@pytest.fixture
def worker(request, toolq, broker, proxy):
    """Starts workers. Depending on the servers, and on `proxy`, makes the workers stop before those do."""
    asked = (name for name in ("own_engine", "parrot_engine") if name in request.fixturenames)
    if "namespace" in request.fixturenames:
        request.getfixturevalue("namespace")
    default_engine = request.getfixturevalue(next(asked, "engine"))

    def start(
        config=None, *, options=None, queue=None, env=None, http=None, engine=default_engine, wait=True
    ):
        config = copy.deepcopy(config or {})
        config.setdefault("queues", [broker.queue(**queue or {})])
        if http is not None:
            config["http"] = {"listen": "127.0.0.1:0"} | http
        policy = config.setdefault("policy", {})
        policy.setdefault("rules", {"*": {"name": "docker", "options": options or {}}})
        policy.setdefault("defaults", {}).setdefault("image", PYTHON_IMAGE)
        started = workers.enter_context(toolq.serve(config, env, engine))
        if wait:
            started.wait_ready()
        return started

    with contextlib.ExitStack() as workers:
        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the workers' logs under a failure."""
    report = yield
    if report.failed and (directory := item.funcargs.get("tmp_path")):
        for path in sorted(directory.glob("toolq-*.log")):
            report.sections.append((path.name, path.read_text(errors="replace")[-8000:]))
    return report
