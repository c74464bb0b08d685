"""Turns the JSON of run.py and floors.py into the table and the chart of docs/benchmarks.md."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from run import speedup, steady

SERIES = {"framejit": "#1f6feb", "numba-rewrite": "#e8873a", "jax-rewrite": "#8a8f98"}
LEFT, DECADE, ROW = 170, 150, 20


def table(rows: list[dict[str, Any]], floors: dict[str, Any]) -> str:
    lines = [
        "| Program | NumPy | framejit | Numba | JAX | framejit/best | First call | Floor |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for row in rows:
        times = [steady(row, engine) for engine in ("numpy", *SERIES)]
        cells = [f"{t * 1e3:.3g}" if t else "" for t in times]
        ratio = speedup(row, "framejit", [*SERIES][1:])
        cells.append(f"{ratio:.2f}" if ratio else "")
        cells.append(f"{row['engines']['framejit']['first']:.2f} s")
        floor = floors[row["name"]]
        cells.append(f"{floor['seconds'] * 1e3:.2g} {floor['limit'][0]}")
        lines.append(f"| {row['family']}/{row['name']} | {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(rows: list[dict[str, Any]]) -> str:
    """Speed-up over NumPy on a logarithmic axis, for the programs that have rivals."""
    rows = [row for row in rows if steady(row, "numba-rewrite")]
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
        parts.append(f'<text x="{LEFT - 8}" y="{y + 4}" text-anchor="end">{row["name"]}</text>')
        for engine, colour in reversed(SERIES.items()):
            if gain := speedup(row, engine, ["numpy"]):
                parts.append(f'<circle cx="{position(gain)}" cy="{y}" r="5" fill="{colour}"/>')
    size = f'width="{width}" height="{bottom + 30}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", type=Path, help="from run.py --json")
    parser.add_argument("floors", type=Path, help="from floors.py --json")
    parser.add_argument("--chart", type=Path, default=Path("docs/benchmarks.svg"))
    options = parser.parse_args()
    rows = json.loads(options.times.read_text())
    options.chart.write_text(chart(rows))
    print(table(rows, json.loads(options.floors.read_text())))


if __name__ == "__main__":
    main()
