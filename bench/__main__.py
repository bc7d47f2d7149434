"""Runs the chosen scenarios, and prints one table."""

import argparse
import sys

from .lab import open_lab
from .report import Row, describe_machine, table
from .scenarios import SCENARIOS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Prints toolq beside its baselines, from one run.",
        epilog="scenarios:\n" + "".join(f"  {name:12}{run.__doc__}\n" for name, run in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all of them")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many (3)")
    parser.add_argument(
        "--quick", action="store_true", help="one round of a few calls: a check, not a measure"
    )
    arguments = parser.parse_args()
    for name in set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is called {name}; choose from {', '.join(SCENARIOS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    rows: list[Row] = []
    with open_lab(rounds=1 if arguments.quick else arguments.rounds, quick=arguments.quick) as lab:
        print(describe_machine(lab), end="\n\n", flush=True)
        try:
            for name in arguments.scenarios or SCENARIOS:
                print(f"==> Measuring {name}", file=sys.stderr)
                rows.extend(SCENARIOS[name](lab))
        finally:  # a scenario that fails does not cost the others' figures
            print(table(rows))


if __name__ == "__main__":
    main()
