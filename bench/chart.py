#!/usr/bin/env python3
"""Draws docs/performance.svg from a file of `bench/run --save`, and prints its rows as a table."""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

Row = dict[str, Any]

# A title, a scenario, and a pattern for "work: baseline". Of several such rows, toolq's worst is drawn.
HEADLINES = [
    ("A backlog of no-op jobs", "drain", r"default settings: BullMQ"),
    ("A shell command, saturated", "rate", r"`clean`.*: bare spawn"),
    ("A shell command, one at a time", "paused", r"^`shell`.*: bare spawn"),
    ("Python's print(1), one at a time", "python", r"pauses.*: new interpreter"),
    ("A new container for each call", "ephemeral", r"sustained.*: engine API"),
    ("10 MB in and 10 MB out", "large", r": Redis alone"),
]

WIDTH, COLUMNS, PANEL_HEIGHT = 840, 2, 92
NAME_WIDTH, BAR_WIDTH = 112, 210

# The chart has a background of its own, for a page's theme need not be the one that the browser prefers.
STYLE = """
svg { font: 13px system-ui, sans-serif; --page: #fff; --text: #1f2328; --faint: #59636e; --ours: #0969da; }
@media (prefers-color-scheme: dark) {
  svg { --page: #0d1117; --text: #e6edf3; --faint: #9198a1; --ours: #4493f8; }
}
text { fill: var(--text); }
.page { fill: var(--page); }
.title { font-weight: 600; }
.note { fill: var(--faint); font-weight: 400; }
.ours { fill: var(--ours); }
.theirs { fill: var(--faint); opacity: 0.55; }
"""


def is_rate(row: Row) -> bool:
    return bool(row["unit"] == "/s")


def advantage(row: Row) -> float:
    return float(row["figure"] / row["baseline"] if is_rate(row) else row["baseline"] / row["figure"])


def headlines(saved: dict[str, Any]) -> Iterator[tuple[str, Row]]:
    for title, scenario, pattern in HEADLINES:
        rows = saved[scenario]["rows"] if scenario in saved else []
        if matching := [row for row in rows if re.search(pattern, f"{row['work']}: {row['baseline_name']}")]:
            yield title, min(matching, key=advantage)
        else:
            print(f"The chart lacks {title!r}: no row of `{scenario}` matches {pattern}", file=sys.stderr)


def bar(y: int, kind: str, name: str, share: float, label: str) -> str:
    width = max(share * BAR_WIDTH, 1)
    return (
        f'<text y="{y + 13}">{escape(name)}</text>'
        f'<rect class="{kind}" x="{NAME_WIDTH}" y="{y}" width="{width:.1f}" height="17" rx="2"/>'
        f'<text x="{NAME_WIDTH + width + 6:.1f}" y="{y + 13}">{escape(label.replace(" /", "/"))}</text>'
    )


def panel(place: int, title: str, row: Row) -> list[str]:
    line, column = divmod(place, COLUMNS)
    longest = max(row["figure"], row["baseline"])
    name, _, baseline = row["shown"]["Baseline"].rpartition(": ")
    note = "more is better" if is_rate(row) else "less is better"
    return [
        f'<g transform="translate({16 + column * WIDTH // COLUMNS} {28 + line * PANEL_HEIGHT})">',
        f'<text class="title">{escape(title)}<tspan class="note" dx="8">{note}</tspan></text>',
        bar(11, "ours", "toolq", row["figure"] / longest, row["shown"]["toolq"]),
        bar(34, "theirs", name, row["baseline"] / longest, baseline),
        "</g>",
    ]


def draw(panels: list[tuple[str, Row]]) -> str:
    height = (len(panels) + COLUMNS - 1) // COLUMNS * PANEL_HEIGHT + 4
    size = f'width="{WIDTH}" height="{height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {height}" role="img">',
        "<title>toolq beside its baselines</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" {size} rx="6"/>',
        *(line for place, (title, row) in enumerate(panels) for line in panel(place, title, row)),
        "</svg>\n",
    ]
    return "\n".join(lines)


def table(saved: dict[str, Any]) -> Iterator[str]:
    yield from sorted({scenario["machine"] for scenario in saved.values()})
    yield "\n| Scenario | Work | toolq | Baseline | Compared |\n|---|---|---|---|---|"
    for name, scenario in saved.items():
        for place, row in enumerate(scenario["rows"]):
            work, figure, baseline, compared, target, result = row["shown"].values()
            compared += f", missing {target}" if result == "missed" else ""
            line = f"| {'' if place else f'`{name}` '}| {work} | {figure} | {baseline} | {compared} |"
            yield re.sub(r"(?<=\d)x\b", " times", line.replace(" /s", "/s"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(__file__).parent / "../docs/performance.svg"
    )
    arguments = parser.parse_args()
    saved = json.loads(arguments.file.read_text())
    arguments.output.write_text(draw(list(headlines(saved))))
    print(*table(saved), sep="\n")


if __name__ == "__main__":
    main()
