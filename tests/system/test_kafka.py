"""The Kafka queue: concurrency within a partition, commits and attempts."""

from harness import wait_for


def test_a_call_is_answered_and_committed(kafka, worker, client):
    worker()
    job = client.send_shell("echo hi")
    assert client.result(job).stdout == "hi\n"
    wait_for(lambda: client.ledgers() == {0: (1, {}, 1)})
    assert len(client.replies(job)) == 1
    assert client.members() == [[0]]
    assert client.dead() == []
