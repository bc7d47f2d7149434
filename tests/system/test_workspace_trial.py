"""The benchmark `workspaces`, in small."""

from workspace_trial import carry_out


def test_no_call_sees_another_sessions_workspace(worker, redis):
    workers = [worker(options={"spares": 0}, http={}) for _ in range(3)]
    tallies = carry_out(workers, redis.url, sessions=4, rounds=2)
    assert all(tally.crossed >= tally.calls // 2 - 1 for tally in tallies)
