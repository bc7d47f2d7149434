"""What the Kafka tests share."""

import contextlib

from harness import wait_for

# A worker with these settings is soon missed.
SHORT = {"properties": {"session.timeout.ms": "3000", "heartbeat.interval.ms": "100"}}

# One with these is replaced at once by the next that has them.
SEAT = {"properties": {"group.instance.id": "seat"}}


def attempts(client, partition=0):
    """Of each job that the partition's commit lists as unfinished, by offset."""
    ledger = client.ledgers().get(partition)
    return ledger.attempts if ledger else {}


def wait_committed(client, offset, partition=0):
    """Waits until all below the offset is committed as finished, and nothing else is listed."""
    wait_for(lambda: client.ledgers().get(partition) == (offset, {}, offset), what=f"a commit of {offset}")


def wait_assigned(worker, times=1):
    worker.wait_until(
        lambda: worker.log.count("partition of `") + worker.log.count("partitions of `") >= times,
        "partitions",
    )


@contextlib.contextmanager
def paused(process):
    process.pause()
    try:
        yield
    finally:
        process.resume()
