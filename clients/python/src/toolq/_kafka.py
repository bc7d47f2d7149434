"""Kafka. Callers produce, and one thread follows a reply topic that this client makes and later deletes."""

import contextlib
import functools
import logging
import os
import re
import time
from concurrent.futures import Future
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from ._call import Call
from ._errors import NoWorker, Refused, ToolqError, Unavailable
from ._transport import CONNECT_SECONDS, Settings, Transport

POLL_SECONDS = 0.1
WATCH_SECONDS = 1
ADMIN_SECONDS = 30
RUN_LENGTH = 16  # requests to a partition: enough to share a trip, few enough to reach every worker
REPLY_TOPIC = {"max.message.bytes": str(17 << 20)}

COMMON = {
    "client.id": "toolq-python",
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    "reconnect.backoff.max.ms": 1000,
    "message.max.bytes": 100_000_000,  # the broker is the judge of size
    "receive.message.max.bytes": 1_000_000_000,
}
PRODUCER = {
    "enable.idempotence": True,  # so a retry adds no second copy
    "linger.ms": 0,
    "batch.size": 16384,
    "queue.buffering.max.messages": 10_000_000,
}
CONSUMER = {
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
}

REFUSALS = {
    KafkaError._AUTHENTICATION,
    KafkaError._SSL,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.POLICY_VIOLATION,
    KafkaError.MSG_SIZE_TOO_LARGE,
}

# Whatever fails a call is raised, so librdkafka's own log shows only where logging is set up.
log = logging.getLogger("toolq.kafka")
log.addHandler(logging.NullHandler())


def kind_of(error: KafkaError) -> type[ToolqError]:
    return Refused if error.code() in REFUSALS else Unavailable


class KafkaTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.allow_only("requests", "replies", "group", "properties")
        url = settings.url
        hosts = all(re.fullmatch(r"(\[.+\]|[\w.-]+)(:\d+)?", host) for host in url.netloc.split(","))
        if not hosts or url.path.strip("/") or url.query:
            raise ValueError("a Kafka URL is kafka://host:port[,host:port]; a login goes in `properties`")
        self._requests = settings.requests or "toolq.requests"
        self._replies = f"{settings.replies or 'toolq.replies'}.tmp-{os.urandom(16).hex()}"
        self._group = settings.group or "toolq"
        self._properties = {"bootstrap.servers": url.netloc, **(settings.properties or {})}
        self._running = False
        self._producer: Producer | None = None  # set while replies can be heard
        self._produced = 0
        self._asked_for_topic = False
        self._errors: list[KafkaError] = []
        self._inquiry: Future[Any] | None = None
        self._inquired = self._broker_seen = self._worker_seen = 0.0

    def _send(self, call: Call) -> None:
        if self._producer is not None:
            self._produce(self._producer, call)
        elif not self._running:
            self._running = True
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._start(self._run)

    def _wake(self) -> None:
        """The thread polls."""

    def _produce(self, producer: Producer, call: Call) -> None:
        key = f"{self._replies}:{self._produced // RUN_LENGTH}"
        self._produced += 1
        report = functools.partial(self._on_report, call)
        try:
            headers: Any = [("job_id", call.job_id), ("reply_to", self._replies)]
            producer.produce(self._requests, call.payload, key, headers=headers, on_delivery=report)
        except KafkaException as error:
            report(error.args[0], None)
        except BufferError:
            self._fail([call], Unavailable, "too many requests are waiting to be sent")

    def _on_report(self, call: Call, error: KafkaError | None, _: Message | None) -> None:
        if error is not None:
            self._fail([call], kind_of(error), f"cannot write to `{self._requests}`: {error.str()}")

    def _config(self, own: dict[str, Any]) -> dict[str, Any]:
        return {**COMMON, "logger": log, **own, **self._properties}

    def _run(self) -> None:
        """If setting up fails, the calls so far fail with it, and the next one starts afresh."""
        try:
            with contextlib.ExitStack() as undo:
                admin = AdminClient(self._config({"error_cb": self._errors.append}))
                undo.callback(self._delete_reply_topic, admin)
                if self._prepare(admin):
                    consumer = Consumer(self._config({**CONSUMER, "group.id": self._replies}))
                    undo.callback(consumer.close)
                    consumer.assign([TopicPartition(self._replies, 0, 0)])
                    undo.callback(self._stop_producing)
                    self._follow(admin, consumer)
        except KafkaException as exception:
            error = exception.args[0]
            self._give_up(Refused if error.code() == KafkaError._INVALID_ARG else kind_of(error), error.str())
        except ToolqError as error:
            self._give_up(type(error), str(error))

    def _give_up(self, kind: type[ToolqError], reason: str) -> None:
        with self._lock:
            self._running = False
            calls = self._waiting()
        self._fail(calls, kind, reason)

    def _prepare(self, admin: AdminClient) -> bool:
        """Waits for a worker to make `requests`, and makes the reply topic. False if closed meanwhile."""
        deadline = time.monotonic() + self.patience
        while not self._exists(admin, self._requests):
            if time.monotonic() > deadline:
                raise NoWorker(f"no worker has made the topic `{self._requests}`: is `toolq serve` running?")
            if self.closed.wait(POLL_SECONDS):
                return False
        self._asked_for_topic = True
        topic = NewTopic(self._replies, 1, config=REPLY_TOPIC)
        try:
            admin.create_topics([topic], request_timeout=ADMIN_SECONDS)[self._replies].result()
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise kind_of(error)(f"cannot make the topic `{self._replies}`: {error.str()}") from None
        while not self._exists(admin, self._replies):
            if self.closed.wait(POLL_SECONDS / 10):
                return False
        return True

    def _exists(self, admin: AdminClient, topic: str) -> bool:
        """Gives up at once on a refused login, or when no broker takes a connection."""
        self._errors.clear()
        deadline = time.monotonic() + max(self.patience, ADMIN_SECONDS)
        while not self.closed.is_set():
            try:
                error = admin.list_topics(topic, timeout=WATCH_SECONDS).topics[topic].error
            except KafkaException:
                admin.poll(0)
                causes = [cause for cause in self._errors if cause.code() != KafkaError._ALL_BROKERS_DOWN]
                if len(causes) < len(self._errors) or time.monotonic() > deadline:
                    if causes:
                        raise KafkaException(causes[0]) from None
                    raise
            else:
                self.reached = True
                if error is not None and kind_of(error) is Refused:
                    raise Refused(f"cannot use the topic `{topic}`: {error.str()}")
                return error is None
        return False

    def _follow(self, admin: AdminClient, consumer: Consumer) -> None:
        timeout_ms = int(1000 * min(max(self.patience, CONNECT_SECONDS), 86400))
        producer = Producer(self._config({**PRODUCER, "message.timeout.ms": timeout_ms}))
        with self._lock:
            self._producer = producer
            for call in self._waiting():
                self._produce(producer, call)
        self._broker_seen = self._worker_seen = time.monotonic()
        while not self.closed.is_set():
            producer.poll(0)
            message = consumer.poll(POLL_SECONDS)
            if message is None:
                self._watch(admin)
            elif (error := message.error()) is None:
                self._broker_seen = self._worker_seen = time.monotonic()
                is_event = "event" in dict(message.headers() or ())
                self._deliver(message.key() or b"", message.value() or b"", is_event=is_event)
            elif kind_of(error) is Refused:
                self._fail(self._waiting(), Refused, f"cannot read `{self._replies}`: {error.str()}")

    def _watch(self, admin: AdminClient) -> None:
        """While calls wait and nothing comes, asks who is in the workers' group."""
        admin.poll(0)
        self._errors.clear()
        now = time.monotonic()
        if self._inquiry is not None and self._inquiry.done():
            self._judge(self._inquiry, now)
            self._inquiry = None
        is_due = now > max(self._inquired, self._worker_seen) + WATCH_SECONDS
        if self._inquiry is None and self._calls and is_due:
            self._inquired = now
            answers = admin.describe_consumer_groups([self._group], request_timeout=ADMIN_SECONDS)
            self._inquiry = answers[self._group]

    def _judge(self, inquiry: Future[Any], now: float) -> None:
        try:
            has_workers = bool(inquiry.result().members)
        except KafkaException as exception:
            error = exception.args[0]
            if error.code() not in (KafkaError.GROUP_AUTHORIZATION_FAILED, KafkaError.GROUP_ID_NOT_FOUND):
                self._worker_seen = now  # workers get time to come back after the broker
                lost = self._out_of_patience(self._waiting(), self._broker_seen)
                self._fail(lost, Unavailable, f"Kafka has been away for {self.patience:g} s: {error.str()}")
                return
            has_workers = error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED  # for all we can tell
        self._broker_seen = now
        if has_workers:
            self._worker_seen = now
        else:
            reason = f"no worker has been in the group `{self._group}` for {self.patience:g} s"
            stranded = self._out_of_patience(self._waiting(), self._worker_seen)
            self._fail(stranded, NoWorker, f"{reason}; the call stays queued: is `toolq serve` running?")

    def _stop_producing(self) -> None:
        with self._lock:
            producer, self._producer = self._producer, None
        if producer is not None:
            producer.purge(blocking=False)
            producer.poll(0)

    def _delete_reply_topic(self, admin: AdminClient) -> None:
        if self._asked_for_topic:
            self._asked_for_topic = False
            with contextlib.suppress(KafkaException):
                admin.delete_topics([self._replies], request_timeout=CONNECT_SECONDS)[self._replies].result()
