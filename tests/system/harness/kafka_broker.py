"""A private Apache Kafka, and a caller that uses its topics."""

import fcntl
import functools
import io
import shutil
import socket
import string
import struct
import subprocess
import uuid
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from .client import Client
from .paths import ROOT
from .process import PATIENCE, Process, free_port, wait_for

LARGEST_MESSAGE_BYTES = 17 << 20
QUICK_JVM = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms128m", "-Xmx512m"]
QUICK_JVM += ["-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote"]
OFFSET_FETCH = 9
FIND_COORDINATOR = 10
CLUSTER_ID = "dG9vbHEtdGVzdC1rYWZrYQ"

PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 100,
    "log.cleaner.dedupe.buffer.size": 2 << 20,
    "log.cleaner.backoff.ms": 200,
    "log.index.size.max.bytes": 1 << 20,
}


@functools.cache
def classpath():
    return subprocess.check_output([ROOT / "scripts/kafka"], text=True).strip() + "/*"


def listener_list(ports):
    return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())


class KafkaServer:
    """As a context manager: one running KRaft node on loopback.

    `listeners` maps the names of further listeners to ports, and `advertised` to the ports of proxies in
    front of them. In a property's name, `_` stands for `.`, unless the name has dots already.
    """

    def __init__(self, directory, listeners=None, advertised=None, jvm=QUICK_JVM, **properties):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.listeners = listeners or {}
        self.advertised = advertised or {}
        self.jvm = jvm
        self.properties = {k if "." in k else k.replace("_", "."): v for k, v in properties.items()}
        self.config_path = directory / "server.properties"
        self.process = None

    def configure(self):
        self.port, controller = free_port(), free_port()
        self.address = ("127.0.0.1", self.port)
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.url = f"kafka://{self.bootstrap}"
        ports = {"PLAINTEXT": self.port} | self.listeners
        properties = PROPERTIES | {
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "listeners": listener_list(ports | {"CONTROLLER": controller}),
            "advertised.listeners": listener_list(ports | self.advertised),
            "log.dirs": self.directory / "data",
        }
        self.config_path.write_text("".join(f"{k}={v}\n" for k, v in (properties | self.properties).items()))

    def format(self):
        """Formatting takes a JVM of its own, so its outcome is kept beside the jars."""
        data, kept = self.directory / "data", f"{Path(classpath()).parent}.formatted"
        with open(f"{kept}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if Path(kept).exists():
                shutil.copytree(kept, data)
            else:
                self.tool("kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self.config_path)
                Path(shutil.copytree(data, f"{kept}.part", dirs_exist_ok=True)).rename(kept)

    def __enter__(self):
        self.configure()
        self.format()
        self.start()
        return self

    def __exit__(self, *_):
        self.admin = None
        self.process.kill()

    def start(self):
        argv = ["java", *self.jvm, "-cp", classpath(), "kafka.Kafka", self.config_path]
        self.process = Process(argv, self.directory / "log")
        self.process.wait_until(lambda: "Kafka Server started" in self.process.log, "Kafka", 3 * PATIENCE)
        self.admin = AdminClient(self.settings())

    def stop(self):
        self.process.stop()

    def kill(self):
        self.process.kill()

    def restart(self):
        self.stop()
        self.start()

    def pause(self):
        """Leaves the connections open, and silent."""
        self.process.pause()

    def resume(self):
        self.process.resume()

    def tool(self, java_class, *arguments, stdin=""):
        """Runs one of Kafka's tools, such as org.apache.kafka.tools.ConsoleProducer. Returns its output."""
        argv = ["java", *QUICK_JVM, "-cp", classpath(), java_class, *map(str, arguments)]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=3 * PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def settings(self, more=None):
        """For a confluent-kafka client."""
        return {
            "bootstrap.servers": self.bootstrap,
            "log_level": 0,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 200,
            "retry.backoff.ms": 20,
            "message.max.bytes": 2 * LARGEST_MESSAGE_BYTES,
        } | (more or {})

    def consumer(self, more=None):
        """One that is outside any group, for `assign`."""
        quick = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        return Consumer(self.settings(quick | (more or {})))

    def topic_names(self):
        return set(self.admin.list_topics(timeout=PATIENCE).topics)

    def partitions_of(self, topic):
        return sorted(self.admin.list_topics(topic, timeout=PATIENCE).topics[topic].partitions)

    def create_topics(self, partitions, config=None):
        """Makes those that are missing. `partitions` maps names to counts."""
        config = {"max.message.bytes": str(LARGEST_MESSAGE_BYTES)} | (config or {})
        topics = [NewTopic(name, count, config=config) for name, count in partitions.items()]
        for name, creation in self.admin.create_topics(topics).items():
            error = creation.exception()
            assert not error or error.args[0].code() == KafkaError.TOPIC_ALREADY_EXISTS, error
            wait_for(functools.partial(self.partitions_of, name), what=f"the topic {name}")

    def create_topic(self, name, partitions=1, config=None):
        self.create_topics({name: partitions}, config)

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result()
        wait_for(lambda: name not in self.topic_names())

    def read(self, topic):
        """All the topic's messages so far."""
        unread = self.partitions_of(topic)
        messages = []
        with self.consumer({"enable.partition.eof": True, "fetch.wait.max.ms": 5}) as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            while unread:
                message = consumer.poll(PATIENCE)
                assert message is not None, f"cannot read {topic}"
                if not message.error():
                    messages.append(message)
                elif message.error().code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(message.error())
                elif message.partition() in unread:
                    unread.remove(message.partition())
        return messages

    def end_offsets(self, topic):
        """Of each partition."""
        latest = {TopicPartition(topic, number): OffsetSpec.latest() for number in self.partitions_of(topic)}
        answers = self.admin.list_offsets(latest, request_timeout=PATIENCE)
        return {place.partition: answer.result().offset for place, answer in answers.items()}

    def ask(self, api, version, group, rest=b""):
        """Sends a request whose first field is a group's name. Returns the answer, after its header."""
        request = struct.pack(f">hhihh{len(group)}s", api, version, 0, 0, len(group), group.encode()) + rest
        with socket.create_connection(self.address, PATIENCE) as link, link.makefile("rb") as answer:
            link.sendall(struct.pack(">i", len(request)) + request)
            return answer.read(*struct.unpack(">i", answer.read(4)))[4:]

    def commits(self, group):
        """The offset and metadata of each partition, once the group has a coordinator.

        confluent-kafka cannot be asked: it takes metadata to end in a NUL, and reads past any that does not.
        Its request can also hang if it comes while the coordinator is being set up.
        """

        def fetch():
            self.ask(FIND_COORDINATOR, 0, group)  # which makes the topic of offsets, if need be
            offsets = self.ask(OFFSET_FETCH, 2, group, struct.pack(">i", -1))
            return offsets.endswith(b"\0\0") and offsets  # its error code comes last

        answer = io.BytesIO(wait_for(fetch, 2 * PATIENCE, f"the coordinator of {group}"))

        def read(layout):
            return struct.unpack(layout, answer.read(struct.calcsize(layout)))

        commits = {}
        for _ in range(*read(">i")):
            answer.read(*read(">h"))  # the topic's name
            for _ in range(*read(">i")):
                number, offset, size = read(">iqh")
                commits[number] = (offset, answer.read(max(size, 0)).decode())
                assert read(">h") == (0,)
        return commits

    def topics(self, partitions=1):
        return KafkaTopics(self, partitions)


class KafkaTopics:
    """A queue's names, which no other test uses. As a context manager, it closes the clients that it made."""

    def __init__(self, server, partitions=1):
        self.server = server
        self.url = server.url
        self.partitions = partitions
        self.group = f"t{uuid.uuid4().hex[:8]}"
        self.requests = f"{self.group}.requests"
        self.replies = f"{self.group}.replies"
        self.dead = f"{self.group}.dead"
        self.clients = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for client in self.clients:
            client.close()

    def names(self):
        return {"requests": self.requests, "replies": self.replies, "dead": self.dead, "group": self.group}

    def queue(self, **settings):
        """This broker's entry for a config's `queues`."""
        return {"url": self.url, "partitions": self.partitions} | self.names() | settings

    def client(self, **names):
        self.clients.append(KafkaClient(self.server, self.partitions, **self.names() | names))
        return self.clients[-1]


class Ledger(NamedTuple):
    """A partition's commit, as queues/kafka/ledger.h defines it."""

    offset: int
    attempts: dict  # of each unfinished job, by offset
    frontier: int

    @classmethod
    def decode(cls, offset, metadata):
        heading = f"toolq1 {offset} "
        if not (metadata or "").startswith(heading):
            return cls(offset, {}, offset)
        digits = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
        numbers, number, shift = [], 0, 0
        for digit in map(digits.index, metadata.removeprefix(heading)):
            number, shift = number | digit % 32 << shift, shift + 5
            if digit < 32:
                numbers.append(number)
                number = shift = 0
        attempts, at = {}, offset
        for distance, count in zip(numbers[:-1:2], numbers[1::2], strict=True):
            at += distance
            attempts[at] = count
        return cls(offset, attempts, at + numbers[-1])


class KafkaClient(Client):
    """Fields go in headers, but for `partition` and `key`. The job id is the key unless one is given."""

    def __init__(self, server, partitions, requests, replies, dead, group):
        super().__init__()
        self.server = server
        self.request_topic = requests
        self.reply_topic = replies
        self.dead_topic = dead
        self.group = group
        server.create_topics({requests: partitions, replies: partitions, dead: 1})
        self.producer = Producer(server.settings({"linger.ms": 1, "enable.idempotence": True}))
        self.consumer = server.consumer()
        self.consumer.assign([TopicPartition(replies, n, 0) for n in server.partitions_of(replies)])

    def close(self):
        self.consumer.close()
        self.producer.purge()
        self.producer = None

    def publish(self, requests):
        errors = []
        for payload, fields in requests:
            headers = dict(fields)
            self.producer.produce(
                self.request_topic,
                payload,
                key=headers.pop("key", headers.get("job_id")),
                partition=headers.pop("partition", -1),
                headers=headers,
                on_delivery=lambda error, _: errors.append(error),
            )
        assert self.producer.flush(PATIENCE) == 0 and not any(errors), set(map(str, errors))

    def collect(self, wait):
        first = self.consumer.poll(wait)
        messages = [] if first is None else [first, *self.consumer.consume(100_000, 0)]
        return [(dict(m.headers())["job_id"].decode(), m.value()) for m in messages if not m.error()]

    def replies(self, job_id):
        """The consumer fetches in the background, so this first lets it catch up."""

        def caught_up():
            self.receive()
            return sum(map(len, self.received.values())) >= stored

        places = self.consumer.assignment()
        stored = sum(self.consumer.get_watermark_offsets(place, PATIENCE)[1] for place in places)
        wait_for(caught_up)
        return self.received.get(job_id, [])

    def dead(self):
        """The dead letters, each a dict of header names, and `envelope`, to bytes."""
        return [dict(m.headers()) | {"envelope": m.value()} for m in self.server.read(self.dead_topic)]

    def ledgers(self):
        """The group's Ledger for each partition that has a commit."""
        commits = self.server.commits(self.group)
        return {number: Ledger.decode(*commit) for number, commit in commits.items()}

    def pending(self):
        """The requests that the commits list as taken and not settled."""
        return [
            {"partition": partition, "offset": offset, "attempts": attempts}
            for partition, ledger in self.ledgers().items()
            for offset, attempts in ledger.attempts.items()
        ]

    def members(self):
        """The partitions of each worker in the group."""
        self.server.commits(self.group)  # waits for the coordinator
        group = self.server.admin.describe_consumer_groups([self.group])[self.group].result()
        return [sorted(p.partition for p in member.assignment.topic_partitions) for member in group.members]
