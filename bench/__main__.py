"""Runs the chosen scenarios, and prints each row of the table as soon as it is known."""

import argparse
import sys
import time
from pathlib import Path

from .lab import open_lab
from .report import HEADING, describe_machine, save_rows, table_line
from .scenarios import SCENARIOS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Prints toolq beside its baselines, from one run.",
        epilog="scenarios:\n" + "".join(f"  {name:17}{run.__doc__}\n" for name, run in SCENARIOS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="default: all of them")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many (3)")
    parser.add_argument(
        "--quick", action="store_true", help="one round of a few calls: a check, not a measure"
    )
    parser.add_argument("--seed", type=int, default=1, help="chooses the order and moments of faults (1)")
    parser.add_argument(
        "--save", type=Path, metavar="FILE", help="keep the rows in this JSON file, for bench/chart.py"
    )
    arguments = parser.parse_args()
    for name in set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no scenario is called {name}; choose from {', '.join(SCENARIOS)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with open_lab(1 if arguments.quick else arguments.rounds, arguments.quick, arguments.seed) as lab:
        machine = describe_machine(lab)
        print(machine, HEADING, sep="\n\n", flush=True)
        for name in arguments.scenarios or SCENARIOS:
            start = time.monotonic()
            rows = []
            for row in SCENARIOS[name](lab):
                print(table_line(row.cells()), flush=True)
                rows.append(row)
            if arguments.save:
                save_rows(arguments.save, name, machine, rows)
            print(f"==> {name} took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
