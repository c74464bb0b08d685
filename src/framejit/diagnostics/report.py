"""The HTML report: one file with no script and nothing to fetch. All text in it is escaped."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from framejit.break_reasons import format_break
from framejit.diagnostics import drawing
from framejit.diagnostics.listing import WORDS, Line, format_seconds, listings
from framejit.diagnostics.outline import leaves
from framejit.diagnostics.records import CAPTURED, LAST_PASS, Record

_STAGES = {"trace": "Capture", "lower": "Passes", "codegen": "Code", "total": "Total"}
_MOST_LINES = 400  # of one text; the dump's files have all of it
_OPEN_GRAPHS = 3
_LEGEND = (
    '<p class="legend"><span class="native">native</span> compiled to machine code '
    '<span class="extern">extern</span> in the graph, but calls BLAS, NumPy or Python '
    '<span class="cpython">CPython</span> outside the graph. '
    "Other lines have nothing to run, or were not reached.</p>"
)


class Timing(NamedTuple):
    seconds: float
    runs: int | None
    what: str
    where: str = ""
    detail: str = ""


def page(records: Sequence[Record], title: str) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(title)}</title></head><body style="margin:0">'
        f"{fragment(records, title)}</body></html>\n"
    )


def fragment(
    records: Sequence[Record], title: str, timings: Sequence[Timing] = (), notes: Sequence[str] = ()
) -> str:
    """Its styles reach nothing outside it, so it can sit in a notebook."""
    style = Path(__file__).with_name("report.css").read_text()
    sources = [_source(filename, lines) for filename, lines in listings(records).items()]
    graphs = [_graph(number, record) for number, record in enumerate(records, 1)]
    parts = [
        f"<h1>{escape(title)}</h1><p>{escape(totals(records))}</p>",
        *map(_text, notes),
        _section("Source", sources and [_LEGEND, *sources]),
        _section("Run time", [_timings(timings)] if timings else []),
        _section("Graph breaks", list(map(_text, breaks(records)))),
        _section("Recompiles", list(map(_text, recompiles(records)))),
        _section("Compile time", [_compile_times(records)] if records else []),
        _section("Graphs", graphs),
    ]
    return f'<style>{style}</style><div class="framejit">{"".join(parts)}</div>'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def count_kernels(records: Iterable[Record]) -> int:
    return sum(step.kind == "kernel" for record in records for step in leaves(record.steps))


def totals(records: Sequence[Record]) -> str:
    parts = [
        counted(sum(record.has_work for record in records), "graph"),
        counted(count_kernels(records), "kernel"),
        counted(len(breaks(records)), "graph break"),
        counted(sum(bool(record.failures) for record in records), "recompile"),
    ]
    seconds = sum(record.seconds["total"] for record in records)
    return f"{', '.join(parts)}. Compiled in {format_seconds(seconds)}."


def breaks(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(format_break(site) for record in records for site in record.breaks))


def recompiles(records: Sequence[Record]) -> Iterator[str]:
    for record in records:
        if record.failures:
            yield "\n  ".join([f"Recompiled {record.title}, because", *record.failures])


def _section(title: str, parts: Sequence[str]) -> str:
    return f"<h2>{title}</h2>{''.join(parts)}" if parts else ""


def _text(text: str) -> str:
    lines = text.splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES:,} more lines"]
    return "<pre>" + escape("\n".join(lines)) + "</pre>"


def _source(filename: str, lines: list[Line]) -> str:
    rows = []
    for position, line in enumerate(lines):
        word = WORDS[line.runs]
        after_gap = position and lines[position - 1].number != line.number - 1
        notes = "".join(f'<div class="note">{escape(note)}</div>' for note in line.notes)
        rows.append(
            f'<tr class="{word.lower()}{" after-gap" if after_gap else ""}">'
            f'<td class="number">{line.number}</td><td class="way">{word}</td>'
            f'<td class="code">{escape(line.text)}{notes}</td></tr>'
        )
    return f'<h3>{escape(filename)}</h3><table class="source">{"".join(rows)}</table>'


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]], kind: str) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in rows
    )
    return f'<table class="figures {kind}"><tr>{head}</tr>{body}</table>'


def timing_rows(timings: Sequence[Timing]) -> Iterator[list[str]]:
    whole = sum(timing.seconds for timing in timings) or 1.0
    for seconds, runs, *words in timings:
        count = "" if runs is None else f"{runs:,}"
        yield [format_seconds(seconds), f"{seconds / whole:.0%}", count, *words]


TIMING_HEADINGS = "Time", "Share", "Runs", "What", "Where", ""


def _timings(timings: Sequence[Timing]) -> str:
    return _table(TIMING_HEADINGS, timing_rows(timings), "run")


def _compile_times(records: Sequence[Record]) -> str:
    def times(record: Record) -> list[str]:
        return [format_seconds(record.seconds[s]) if s in record.seconds else "" for s in _STAGES]

    rows = ([f"{n}. {record.title}", *times(record)] for n, record in enumerate(records, 1))
    return _table(["Graph", *_STAGES.values()], rows, "compile")


def _graph(number: int, record: Record) -> str:
    texts = {
        "Decisions on loops and fusion": "\n".join(text for _, text in record.decisions),
        "Guards": "\n".join(record.guards),
        "Sizes": "\n".join(record.shapes),
        "Bytecode": record.bytecode,
        "Graph as captured": record.graphs.get(CAPTURED),
        "Loop nests": record.graphs.get(LAST_PASS),
        **{f"Emitted code: {name}": text for name, text in record.code.items()},
    }
    has_picture = any(step.operations for step in leaves(record.steps))
    parts = [
        _text(f"Not compiled: {record.error}") if record.error else "",
        f'<div class="picture">{drawing.svg(record.steps)}</div>' if has_picture else "",
        *(
            f"<details><summary>{escape(name)}</summary>{_text(text)}</details>"
            for name, text in texts.items()
            if text
        ),
    ]
    return (
        f'<details class="graph"{" open" * (number <= _OPEN_GRAPHS)}>'
        f"<summary>{number}. {escape(record.title)}</summary>{''.join(parts)}</details>"
    )
