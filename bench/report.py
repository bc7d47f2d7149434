"""Rows of figures, and the Markdown table that shows them."""

import json
import math
import platform
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from .lab import CORES, Lab

# The widths are fixed, for a row is printed before the later ones are known.
COLUMNS = {"Work": 44, "toolq": 11, "Baseline": 34, "Compared": 9, "Target": 16, "Result": 6}


@dataclass(frozen=True)
class Row:
    """The ratio is figure / baseline. A row with no target is for information."""

    work: str
    unit: str
    figure: float
    baseline_name: str
    baseline: float
    ratio_at_most: float | None = None
    ratio_at_least: float | None = None
    figure_under: float | None = None
    excess_at_most: float | None = None  # figure - baseline

    @property
    def ratio(self) -> float:
        if self.baseline == 0:
            return math.inf if self.figure else 0
        return self.figure / self.baseline

    @property
    def excess(self) -> float:
        return self.figure - self.baseline

    def verdict(self) -> tuple[str, str]:
        if self.ratio_at_most is not None:
            target, met = f"at most {times(self.ratio_at_most)}", self.ratio <= self.ratio_at_most
        elif self.ratio_at_least is not None:
            target, met = f"at least {times(self.ratio_at_least)}", self.ratio >= self.ratio_at_least
        elif self.figure_under is not None:
            target, met = f"under {self.figure_under:g} {self.unit}", self.figure < self.figure_under
        elif self.excess_at_most is not None:
            target, met = f"at most {self.excess_at_most:+g} {self.unit}", self.excess <= self.excess_at_most
        else:
            return "", ""
        return target, "met" if met else "missed"

    def cells(self) -> list[str]:
        figure, baseline = (f"{rounded(value)} {self.unit}" for value in (self.figure, self.baseline))
        compared = times(self.ratio) if self.excess_at_most is None else f"{self.excess:+.2f} {self.unit}"
        return [self.work, figure, f"{self.baseline_name}: {baseline}", compared, *self.verdict()]


def rounded(value: float) -> str:
    """To three significant digits, or a whole number."""
    if isinstance(value, int) or not 0 < value < math.inf:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def times(ratio: float) -> str:
    return f"1/{rounded(1 / ratio)}" if 0 < ratio < 0.1 else f"{rounded(ratio)}x"


def table_line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(str.ljust, cells, COLUMNS.values()))} |"


HEADING = "\n".join([table_line(COLUMNS), table_line("-" * width for width in COLUMNS.values())])


def save_rows(path: Path, scenario: str, machine: str, rows: Iterable[Row]) -> None:
    """Replaces that scenario's rows in the file, and keeps those of the others."""
    saved = json.loads(path.read_text()) if path.exists() else {}
    shown = [asdict(row) | {"shown": dict(zip(COLUMNS, row.cells(), strict=True))} for row in rows]
    saved[scenario] = {"machine": machine, "rows": shown}
    path.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n")


def describe_machine(lab: Lab) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    engine = lab.engine.request("GET", "/info")
    method = "A quick run: too few calls to quote." if lab.quick else f"Medians of {lab.rounds} rounds."
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()}, Linux {platform.release()}, "
        f"Docker {engine['ServerVersion']} on cgroup v{engine['CgroupVersion']}, "
        f"Redis {lab.redis.db.info()['redis_version']}. {method}"
    )
