"""Each fault is a function of the trial, one seat of its pool, and how long the fault is to last."""

import contextlib
import signal

from harness import EngineError

from .brokers import ABSENCE_SECONDS

# Some pass unnoticed, and most cost a worker its jobs.
SHORTEST_SECONDS, LONGEST_SECONDS = ABSENCE_SECONDS / 2, ABSENCE_SECONDS * 2.5


def kill_worker(trial, seat, _):
    trial.replace(seat).kill()


def drain_worker(trial, seat, _):
    leaver = trial.replace(seat)
    trial.wait(lambda: leaver.is_ready)  # any earlier, TERM could be a kill
    leaver.signal(signal.SIGTERM)


def pause_worker(trial, seat, seconds):
    trial.seats[seat].pause()
    trial.after(seconds, trial.seats[seat].resume)


def restart_broker(trial, *_):
    trial.broker.server.restart()


def kill_broker(trial, *_):
    trial.broker.server.kill()
    trial.broker.server.start()


def reset_broker_link(trial, seat, _):
    trial.broker.links[seat].reset()


def silence_broker_link(trial, seat, seconds):
    trial.broker.links[seat].silence()
    trial.after(seconds, trial.broker.links[seat].restore)


def drop_broker_answers(trial, seat, seconds):
    trial.broker.links[seat].drop_answers()
    trial.after(seconds, trial.broker.links[seat].reset)


def restart_engine(trial, *_):
    trial.engine.restart()


def reset_engine_link(trial, *_):
    trial.engine_link.reset()


def silence_engine_link(trial, _, seconds):
    trial.engine_link.silence()
    trial.after(seconds, trial.engine_link.restore)
    trial.after(seconds, trial.engine_link.reset)


def remove_container(trial, seat, _):
    """The seat's oldest, or if it has none, anyone's."""
    for container in (trial.seats[seat].containers() or trial.engine.containers())[-1:]:
        with contextlib.suppress(EngineError):  # it may be ending by itself
            trial.engine.remove(container["Id"])


# How many of each there are in 100,000 jobs.
FULL = {
    kill_worker: 8,
    drain_worker: 2,
    pause_worker: 6,
    restart_broker: 1,
    kill_broker: 2,
    reset_broker_link: 6,
    silence_broker_link: 4,
    drop_broker_answers: 3,
    restart_engine: 2,
    reset_engine_link: 2,
    silence_engine_link: 2,
    remove_container: 8,
}


def in_proportion(jobs):
    """At least one of each."""
    return [fault for fault, count in FULL.items() for _ in range(max(1, count * jobs // 100_000))]
