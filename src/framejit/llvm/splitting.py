"""Cuts a module into smaller ones while it is being printed, so that LLVM can take several at once.

We run no pass across functions, so a function's code is the same in any company. Where the cuts
fall depends on the text alone.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from framejit.compiler import tuning
from framejit.llvm.writer import ModuleText

_NAME = re.compile(r"[@!][\w.]+")


def _visible(before: str) -> str:
    """To the other pieces."""
    return before.replace("define internal", "define hidden")


class SplitModule(ModuleText):
    """Hands each piece to `deliver`, as a module of its own."""

    def __init__(self, deliver: Callable[[str], None], are_adjacent: bool) -> None:
        """Our linker makes the pieces adjacent, but LLVM's may put them gigabytes apart."""
        super().__init__()
        self._deliver, self._are_adjacent = deliver, are_adjacent
        self._texts: dict[str, str] = {}  # what a piece needs in order to use a function or global
        self._waiting: dict[str, str] = {}  # the functions that are in no piece yet
        self._waiting_lines = 0

    def announce(self, name: str, before: str, after: str) -> None:
        head = _visible(before).replace("define", "declare", 1)
        if not self._are_adjacent:  # A hidden function's address would be taken to be near.
            head = head.replace("declare hidden", "declare")
        self._texts[f"@{name}"] = f"{head}@{name}{after}"

    def define(self, stem: str, before: str, after: str, exact_name: bool = False) -> str:
        is_new = (before, after) not in self._definitions
        name = super().define(stem, before, after, exact_name)
        if not is_new:
            return name
        if not before:  # A constant: each piece has its own copy, which LLVM may fold.
            self._texts[name] = name + after
            return name
        self.announce(name[1:], before, after[: after.index(" {\n")])
        head = _visible(before) + name
        if (lines := after.count("\n")) >= tuning.PIECE_LINES:
            self._deliver(self._piece({name: head + after}))
        else:
            self._waiting[name] = head + after
            self._waiting_lines += lines
            if self._waiting_lines >= tuning.PIECE_LINES:
                self.flush()
        return name

    def flush(self) -> None:
        if self._waiting:
            self._deliver(self._piece(self._waiting))
        self._waiting, self._waiting_lines = {}, 0

    def _piece(self, functions: dict[str, str]) -> str:
        seen = set(functions)
        texts = [*functions.values()]
        for text in texts:  # which grows, since metadata names more metadata
            texts += self._needed_by(text, seen)
        return "\n".join(texts) + "\n"

    def _needed_by(self, text: str, seen: set[str]) -> Iterator[str]:
        for name in dict.fromkeys(_NAME.findall(text)):
            if name not in seen:
                seen.add(name)
                if found := self._texts.get(name) or self.outside.get(name):
                    yield found
