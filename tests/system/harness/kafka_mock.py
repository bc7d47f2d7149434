"""librdkafka's mock cluster, for the errors that a real broker will not give on demand."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition

from .process import PATIENCE

PRODUCE_REQUEST = 0


class MockKafka:
    """As a context manager: one broker on loopback, with topics of one partition."""

    def __init__(self, *topics):
        self.library = library = ctypes.CDLL("librdkafka.so.1")
        library.rd_kafka_new.restype = library.rd_kafka_mock_cluster_new.restype = c_void_p
        library.rd_kafka_mock_cluster_bootstraps.restype = c_char_p
        self.handle = c_void_p(library.rd_kafka_new(0, None, None, c_size_t(0)))
        self.cluster = c_void_p(library.rd_kafka_mock_cluster_new(self.handle, 1))
        for topic in topics:
            library.rd_kafka_mock_topic_create(self.cluster, topic.encode(), 1, 1)
        bootstrap = library.rd_kafka_mock_cluster_bootstraps(self.cluster).decode()
        self.url = f"kafka://{bootstrap}"
        self.settings = {"bootstrap.servers": bootstrap, "log_level": 0}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.rd_kafka_mock_cluster_destroy(self.cluster)
        self.library.rd_kafka_destroy(self.handle)

    def fail_produce(self, name):
        """Answers the next produce request, whoever sends it, with that KafkaError."""
        code = ctypes.byref(c_int(getattr(KafkaError, name)))
        self.library.rd_kafka_mock_push_request_errors_array(self.cluster, PRODUCE_REQUEST, c_size_t(1), code)

    def set_latency(self, milliseconds):
        self.library.rd_kafka_mock_broker_set_rtt(self.cluster, 1, milliseconds)

    def send(self, topic, value):
        producer = Producer(self.settings)
        producer.produce(topic, value)
        assert producer.flush(PATIENCE) == 0

    def wait_keys(self, topic, count):
        """Returns the keys of the topic's first messages."""
        with Consumer(self.settings | {"group.id": "tests", "fetch.wait.max.ms": 20}) as consumer:
            consumer.assign([TopicPartition(topic, 0, 0)])
            messages = consumer.consume(count, PATIENCE)
        assert len(messages) == count, f"{topic} has {len(messages)} messages, not {count}"
        return [message.key().decode() for message in messages]
