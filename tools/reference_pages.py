"""Rewrite the manual's reference tables from the tables that the compiler itself reads.

A page holds each between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from framejit.break_reasons import REASONS
from framejit.frameeval.tracer import limits
from framejit.options import LOGS, OPTIONS, Option

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGES = DOCS / "configuration.md", DOCS / "break-reasons.md"
BLOCK = re.compile(r"<!-- generated: (\w+) -->\n.*?<!-- end -->", re.DOTALL)


def table(headings: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def default_of(option: Option) -> str:
    if isinstance(option.default, bool):
        return "on" if option.default else "off"
    return "unset" if option.default in (None, "") else str(option.default)


def options() -> str:
    def values(option: Option) -> str:
        if option.name == "logs":
            return "names of [logs](#logs)"
        return "on or off" if isinstance(option.default, bool) else option.kind.valid

    rows = (
        (f"`{each.name}`<br>`{each.variable}`", values(each), default_of(each), each.meaning)
        for each in OPTIONS.values()
    )
    return table(("Option and variable", "Values", "Default", "Meaning"), rows)


def logs() -> str:
    shown = LOGS | {"all": "all of these", "help": "this list"}
    return table(("Name", "Shows"), ((f"`{name}`", text) for name, text in shown.items()))


def capture_limits() -> str:
    rows = [
        ("Depth of inlined calls", limits.INLINE_DEPTH),
        ("Values in one graph", limits.VALUES),
        ("Bytecode steps in one attempt at a capture", limits.STEPS),
        ("Attempts at one capture", limits.RESTARTS),
        ("Items in a tuple", limits.TUPLE_ITEMS),
    ]
    return table(("Limit", "Value"), ((name, f"{value:,}") for name, value in rows))


def break_reasons() -> str:
    def sentence(text: str) -> str:
        return text[0].upper() + text[1:]

    return "\n\n".join(
        f"## {reason.id}\n\n{reason.cause}\n\n"
        f"- **Effect.** {sentence(reason.effect)}\n- **Remedy.** {sentence(reason.remedy)}"
        for reason in REASONS.values()
    )


GENERATORS = {each.__name__: each for each in (options, logs, capture_limits, break_reasons)}


def regenerated(page: str) -> str:
    def block(match: re.Match[str]) -> str:
        return f"<!-- generated: {match[1]} -->\n\n{GENERATORS[match[1]]()}\n\n<!-- end -->"

    return BLOCK.sub(block, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(regenerated(path.read_text()))
