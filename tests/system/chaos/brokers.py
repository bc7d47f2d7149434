"""What a trial needs of each broker. Every seat of the pool reaches it through a proxy of its own."""

from harness import KafkaServer, Proxy, RedisServer, free_port

ABSENCE_SECONDS = 2  # after which a silent worker's jobs go to the others
PARTITIONS = 12


class Redis:
    repeats_replies = False

    def __init__(self, directory, seats, cleanup):
        durable = ["--appendonly", "yes", "--appendfsync", "always"]
        self.server = cleanup.enter_context(RedisServer(directory, *durable))
        self.links = [cleanup.enter_context(Proxy(self.server.address)) for _ in range(seats)]
        self.client = self.server.client()

    def queue(self, seat):
        return {"url": f"redis://127.0.0.1:{self.links[seat].port}", "lease_seconds": ABSENCE_SECONDS}

    def replies(self):
        entries = self.server.db.xrange(self.client.reply_stream)
        return [(fields[b"job_id"].decode(), fields[b"result"]) for _, fields in entries]

    def unsettled(self):
        return [entry["message_id"].decode() for entry in self.client.pending()]


class Kafka:
    repeats_replies = True

    def __init__(self, directory, seats, cleanup):
        ports = {f"SEAT{seat}": free_port() for seat in range(seats)}
        self.links = [cleanup.enter_context(Proxy(("127.0.0.1", port))) for port in ports.values()]
        server = KafkaServer(
            directory,
            listeners=ports,
            advertised={name: link.port for name, link in zip(ports, self.links, strict=True)},
            listener_security_protocol_map=",".join(
                f"{name}:PLAINTEXT" for name in ("PLAINTEXT", "CONTROLLER", *ports)
            ),
        )
        self.server = cleanup.enter_context(server)
        self.topics = cleanup.enter_context(server.topics(PARTITIONS))
        self.client = self.topics.client()

    def queue(self, seat):
        properties = {
            "session.timeout.ms": str(ABSENCE_SECONDS * 1000),
            "max.poll.interval.ms": "10000",
            "socket.timeout.ms": "5000",
        }
        return self.topics.queue(url=f"kafka://127.0.0.1:{self.links[seat].port}", properties=properties)

    def replies(self):
        return [
            (message.key().decode(), message.value()) for message in self.server.read(self.topics.replies)
        ]

    def unsettled(self):
        """The requests that the group would deliver again."""
        committed = {number: ledger.offset for number, ledger in self.client.ledgers().items()}
        return [
            f"{number}:{offset}"
            for number, end in self.server.end_offsets(self.topics.requests).items()
            for offset in range(committed.get(number, 0), end)
        ]


BROKERS = {"redis": Redis, "kafka": Kafka}
