"""The command behind scripts/chaos."""

import argparse
import functools
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import BINARY, Engine, Toolq

from . import checker, faults, sabotage
from .brokers import BROKERS
from .trial import PATIENCE_SECONDS, Trial

say = functools.partial(print, file=sys.stderr)


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Runs jobs on three workers through seeded faults, and checks that none is lost.",
    )
    parser.add_argument("broker", choices=BROKERS)
    parser.add_argument("--jobs", type=int, default=100_000, help="the faults are in proportion (100000)")
    parser.add_argument("--seed", type=int, default=1, help="chooses the jobs, and the faults' order (1)")
    parser.add_argument(
        "--patience-seconds",
        type=float,
        default=PATIENCE_SECONDS,
        help=f"stop waiting when no answer has come for this long ({PATIENCE_SECONDS})",
    )
    parser.add_argument(
        "--break", dest="breakage", choices=sabotage.BREAKAGES, help="try a copy of toolq with this mistake"
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    binary = sabotage.build(arguments.breakage) if arguments.breakage else BINARY
    directory = Path(tempfile.mkdtemp(prefix="toolq-chaos-"))
    say(f"==> Logs are in {directory}, which stays if the check fails")
    plan = faults.in_proportion(arguments.jobs)
    start = time.monotonic()
    with Engine() as engine:
        toolq, broker = Toolq(directory, binary), BROKERS[arguments.broker]
        with Trial(broker, toolq, engine, arguments.seed, arguments.patience_seconds, say) as trial:
            record = trial.carry_out(arguments.jobs, plan)

    print(f"{arguments.broker}, seed {arguments.seed}, {time.monotonic() - start:.0f} s")
    for what, number in Counter(fault.__name__ for fault in plan).items():
        print(f"{number:>9,}  {what}")
    for what, number in checker.count(record).items():
        print(f"{number:>9,}  {what}")
    findings = checker.check(record)
    for kind, cases in findings.items():
        print(f"FAILED: {kind}: {len(cases):,}, such as {', '.join(cases[:3])}")
    if not findings:
        print("PASSED")
        shutil.rmtree(directory)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
