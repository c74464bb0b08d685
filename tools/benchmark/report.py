"""Turns the results of run.py into the tables and the chart of docs/benchmarks.md."""

import argparse
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from catalogue import FAMILIES
from checking import Record

SERIES = {
    "framejit": "#1f6feb",
    "numba-rewrite": "#e8873a",
    "jax-rewrite": "#8a8f98",
    "pythran": "#2da44e",
}
LEFT, DECADE, ROW = 170, 150, 20
BEHIND = 0.9  # of the best rival's speed
LONG_SECONDS = 0.005  # from which a program should gain by more cores


@dataclass
class Row:
    """A program on one number of threads."""

    name: str
    family: str
    seconds: dict[str, float] = field(default_factory=dict)  # under each engine that was right

    @property
    def has_rival(self) -> bool:
        return bool(self.seconds.keys() - {"numpy", "framejit"})

    def over_numpy(self, engine: str) -> float | None:
        has_both = {engine, "numpy"} <= self.seconds.keys()
        return self.seconds["numpy"] / self.seconds[engine] if has_both else None

    @property
    def over_best(self) -> float | None:
        """framejit's speed over the fastest of the rest, if there is more than NumPy."""
        if not self.has_rival or "framejit" not in self.seconds:
            return None
        others = [seconds for engine, seconds in self.seconds.items() if engine != "framejit"]
        return min(others) / self.seconds["framejit"]


def read(results: Path) -> list[Record]:
    return [json.loads(line) for line in results.read_text().splitlines()]


def rows_by_threads(records: list[Record]) -> dict[int, list[Row]]:
    """Where a program was timed again, its best time counts."""
    found: dict[int, dict[str, Row]] = {}
    for record in sorted(records, key=lambda r: (FAMILIES.index(r["family"]), r["name"])):
        if "steady" in record:
            rows, name = found.setdefault(record["threads"], {}), record["name"]
            seconds = rows.setdefault(name, Row(name, record["family"])).seconds
            engine = record["engine"]
            seconds[engine] = min(record["steady"], seconds.get(engine, math.inf))
    return {threads: list(found[threads].values()) for threads in sorted(found)}


def markdown(header: list[str], lines: Iterable[list[str]]) -> str:
    cells = [header, *lines]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    padded = [[line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in cells]
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)


def shown(number: float | None, unit: str = "", factor: float = 1) -> str:
    return f"{float(f'{number * factor:.3g}'):g}{unit}" if number else ""


def mean(ratios: Iterable[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"{shown(geometric_mean(known), '×')} ({len(known)})" if known else ""


def listing(ratios: dict[str, float]) -> str:
    return ", ".join(f"{name} {ratios[name]:.2f}×" for name in sorted(ratios, key=ratios.get))


def tables(rows: list[Row], firsts: dict[str, float], floors: dict[str, Record]) -> list[str]:
    timed = {engine for row in rows for engine in row.seconds}
    engines = [engine for engine in SERIES if engine in timed] + sorted(timed - {"numpy", *SERIES})

    def times(row: Row) -> list[str]:
        cells = [shown(row.seconds.get(engine), factor=1e3) for engine in ("numpy", *engines)]
        cells += [shown(row.over_best), shown(firsts.get(row.name), " s")]
        if floors:
            floor = floors.get(row.name)
            cells.append(f"{floor['seconds'] * 1e3:.2g} {floor['limit'][0]}" if floor else "")
        return [f"{row.family}/{row.name}", *cells]

    def means(title: str, group: list[Row]) -> list[str]:
        cells = [mean(row.over_numpy(engine) for row in group) for engine in engines]
        return [title, *cells, mean(row.over_best for row in group)]

    families = dict.fromkeys(row.family for row in rows)
    groups = {family: [row for row in rows if row.family == family] for family in families}
    header = [
        "Program",
        "numpy",
        *engines,
        "framejit/best",
        "First call",
        *["Floor"] * bool(floors),
    ]
    parts = [
        "Times in milliseconds:",
        markdown(header, map(times, rows)),
        "Geometric means of the speed over NumPy, and over the best rival (of so many programs):",
        markdown(
            ["Family", *engines, "framejit/best"],
            [means(title, group) for title, group in (groups | {"All": rows}).items()],
        ),
    ]
    if ratios := {row.name: row.over_best for row in rows if row.over_best}:
        behind = {name: ratio for name, ratio in ratios.items() if ratio < BEHIND}
        parts.append(f"Under {BEHIND}× the best rival: {listing(behind) or 'none'}.")
        if alone := [row.name for row in rows if not row.has_rival]:
            parts.append(f"With no rival but NumPy: {', '.join(alone)}.")
    return parts


def scaling(few: list[Row], many: list[Row]) -> list[str]:
    before, after = (
        {row.name: row.seconds["framejit"] for row in rows if "framejit" in row.seconds}
        for rows in (few, many)
    )
    gains = {name: before[name] / after[name] for name in before if name in after}
    long = {name: gain for name, gain in gains.items() if before[name] > LONG_SECONDS}
    slower = {name: gain for name, gain in gains.items() if gain < 1}
    return [
        f"framejit's gain on all programs: {mean(gains.values()) or 'none'}.",
        f"On those of over {LONG_SECONDS * 1e3:g} ms: {mean(long.values()) or 'none'}.",
        f"Each of those: {listing(long) or 'none'}.",
        f"Slower on more cores: {listing(slower) or 'none'}.",
    ]


def summary(records: list[Record], floors: dict[str, Record] | None = None) -> str:
    by_threads, parts = rows_by_threads(records), []
    firsts: dict[str, dict[str, float]] = {}
    for record in records:
        if "first" in record:
            firsts.setdefault(record["engine"], {})[record["name"]] = record["first"]
    for threads, rows in by_threads.items():
        parts += [f"## Cores: {threads}", *tables(rows, firsts.get("framejit", {}), floors or {})]
    if len(by_threads) > 1:
        few, *_, many = by_threads
        parts += [f"## From {few} to {many} cores", *scaling(by_threads[few], by_threads[many])]
    parts.append("## Preparing, and failures")
    firsts.pop("pythran", None)  # which compiles before any call
    lines = [
        f"- {engine}: the median first call took {shown(median(times.values()), ' s')}"
        for engine, times in firsts.items()
    ]
    lines += [
        f"- {r['name']} under {r['engine']}, {r['step']}: {r['status']} {r.get('detail', '')[:160]}"
        for r in records
        if r["status"] not in ("ok", "absent")
    ]
    return "\n\n".join([*parts, "\n".join(lines)])


def chart(rows: list[Row]) -> str:
    """Speed-up over NumPy on a logarithmic axis, for the programs that have rivals."""
    rows = [row for row in rows if row.has_rival]
    width, bottom = LEFT + 3.5 * DECADE + 20, 40 + ROW * len(rows)

    def position(ratio: float) -> float:
        return round(LEFT + 20 + DECADE * math.log10(ratio), 1)

    parts = [f'<rect width="{width}" height="{bottom + 30}" fill="white"/>']
    for number, (engine, colour) in enumerate(SERIES.items()):
        parts.append(f'<text x="{LEFT + 130 * number}" y="18" fill="{colour}">● {engine}</text>')
    for ratio in (1, 10, 100, 1000):
        x = position(ratio)
        parts.append(f'<path d="M{x} 30V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{ratio}× NumPy</text>')
    for number, row in enumerate(rows):
        y = 44 + ROW * number
        parts.append(f'<path d="M{LEFT} {y}H{width - 10}" stroke="#f0f0f0"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{row.name}</text>')
        for engine, colour in reversed(SERIES.items()):
            if gain := row.over_numpy(engine):
                parts.append(f'<circle cx="{position(gain)}" cy="{y}" r="5" fill="{colour}"/>')
    size = f'width="{width}" height="{bottom + 30}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="from run.py --json")
    parser.add_argument("floors", type=Path, nargs="?", help="from floors.py --json")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="for the fewest threads")
    options = parser.parse_args()
    records = read(options.results)
    if options.chart:
        options.chart.write_text(chart(next(iter(rows_by_threads(records).values()))))
    print(summary(records, options.floors and json.loads(options.floors.read_text())))


if __name__ == "__main__":
    main()
