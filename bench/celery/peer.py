"""Celery's side of the scenario `drain`.

peer.py work BROKER_URL RESULTS_URL OPTION...   serves the queue with tasks that return their argument
peer.py fill BROKER_URL RESULTS_URL JOBS        queues that many, numbered from 0
"""

import sys

from celery import Celery


def ping(data: dict[str, int]) -> dict[str, int]:
    return data


def main() -> None:
    role, broker, results, *rest = sys.argv[1:]
    app = Celery(broker=broker, backend=results)
    task = app.task(ping, name="ping")
    if role == "work":
        app.worker_main(["worker", "--without-gossip", "--without-mingle", "--without-heartbeat", *rest])
        return
    with app.producer_or_acquire() as producer:
        for number in range(int(rest[0])):
            task.apply_async([{"n": number}], producer=producer)


if __name__ == "__main__":
    main()
