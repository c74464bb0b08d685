"""Which blocks of columns each block of rows visits, and in which order the groups take those.

A band gives a range of blocks. A `mask_mod` may hide any, so two small kernels first classify the
blocks, and list the visible ones. The lists are for each call, since the mask may read arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from framejit import shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder, Team
from framejit.codegen_gpu.library.attention.mods import ModWriter
from framejit.codegen_gpu.library.attention.problem import Problem
from framejit.codegen_gpu.library.attention.tilings import Tiling
from framejit.codegen_gpu.tiles.work_queue import MOST_ITEMS, agreed, bounded, new_counter
from framejit.compiler import tuning
from framejit.ir import ScalarType, Value
from framejit.ir.attention import FIRST_INDEX
from framejit.shapes import Size

_INT32 = np.dtype(np.int32)
_SHOWS, _HIDES = 1, 2  # what the mask does to some element of a block


class Block(NamedTuple):
    left: Size  # its first column
    is_mixed: Value | None  # whether `mask_mod` hides a part of it


class Sweep(NamedTuple):
    """One work item. It has a step even if it sees nothing, so that no loop is empty."""

    position: list[Size]  # along the leading axes
    top: Size  # its first row
    steps: Size
    block: Callable[[Size], Block]


class Sweeps:
    """Make it before the launch. `line_bytes` is what is fetched for each column."""

    def __init__(self, b: KernelBuilder, problem: Problem, tiling: Tiling, line_bytes: int) -> None:
        self.b, self.problem, self.tiling = b, problem, tiling
        self.down = b.divide_up(problem.rows, tiling.rows)
        self.across = b.divide_up(problem.columns, tiling.columns)
        self.heads = bounded(b, shapes.product(problem.leading), 1, MOST_ITEMS)
        self.count = bounded(b, self.heads * self.down, 1, MOST_ITEMS)
        heads, rows, columns = problem.likely
        cached = tuning.GPU_ATTENTION_CACHED_BYTES // max(columns * line_bytes, 1)
        self._section = max(min(cached, heads), 1)
        mask = problem.mods.mask
        is_even = mask is None and problem.low is None and problem.high is None
        is_few = heads * -(-rows // tiling.rows) <= b.target.processors
        self.counter = None if is_even or is_few else new_counter(b)
        used = () if mask is None else problem.mods.formula.parameters_of(mask)
        self._varied = [n if FIRST_INDEX + k in used else 1 for k, n in enumerate(problem.leading)]
        self._lists = None if mask is None else self._listed(self._classified(mask))

    def _span(self, top: Size) -> tuple[Size, Size]:
        """The first block of columns that the band lets these rows see, and how many it does."""
        b, problem, last = self.b, self.problem, self.problem.columns - 1

        def block_of(column: Size) -> Size:
            inside = b.size_function("minimum", b.size_function("maximum", column, 0), last)
            return b.divide(inside, self.tiling.columns)

        first = 0 if problem.low is None else block_of(top + problem.low)
        end = last if problem.high is None else top + self.tiling.rows - 1 + problem.high
        return first, b.size_function("maximum", block_of(end) - first, 0) + 1

    def _classified(self, mask: int) -> Value:
        b, problem, rows, columns = self.b, self.problem, self.tiling.rows, self.tiling.columns
        shape = [*self._varied, self.down, self.across]
        classes, apart = b.empty(_INT32, shape), GROUP_THREADS // columns
        with b.launch("classify", shapes.product(shape)) as number:
            *position, down, across = b.unflatten(number, shape)
            first, count = self._span(down * rows)
            tests = b.compare("less_equal", first, across), b.compare("less", across, first + count)
            with b.when(b.tree("bitwise_and", tests)):
                line, column = b.unflatten(b.thread, [apart, columns])
                place = down * rows + line, across * columns + column
                unrolled = tuning.GPU_ATTENTION_CLASSIFIED

                def look(turn: Size, found: Sequence[Value]) -> list[Value]:
                    writer = ModWriter(b, problem)
                    for k in range(unrolled):
                        row = place[0] + (turn * unrolled + k) * apart
                        is_visible = writer.value(mask, [*position, row, place[1]])
                        found = [b.combine("bitwise_or", found[0], _class_of(b, is_visible))]
                    return list(found)

                found = b.rolled(rows // apart // unrolled, [b.const(np.int32(0))], look)
                (whole,) = b.team_totals(Team(GROUP_THREADS, b.thread), ["bitwise_or"], found)
                with b.when(b.compare("equal", b.thread, 0)):
                    b.write(classes, number, whole)
        return classes

    def _listed(self, classes: Value) -> Value:
        """For each block of rows: how many it sees, and twice their numbers, plus 1 if mixed."""
        b, count = self.b, shapes.product([*self._varied, self.down])
        lists = b.empty(_INT32, [count, self.across + 1])
        with b.teams("list", count) as (number, _):
            first, span = self._span(b.remainder(number, self.down) * self.tiling.rows)

            def write(place: Size, entry: Size) -> None:
                b.write_element(lists, [number, place], b.converted(b.size_value(entry), _INT32))

            def append(step: Size, listed: Sequence[Value]) -> list[Value]:
                (found,) = b.read(classes, number * self.across + first + step, _INT32)
                kind, length = bounded(b, found, 1, _SHOWS | _HIDES), b.size(listed[0])
                with b.when(b.compare("not_equal", kind, _HIDES)):
                    write(1 + length, 2 * (first + step) + b.divide(kind, _HIDES))
                return [b.size_value(length + b.remainder(kind, _HIDES))]

            write(1, 2 * first + 1)
            write(0, b.size_function("maximum", b.size(b.rolled(span, [b.const(0)], append)[0]), 1))
        return lists

    def at(self, item: Size, is_whole_warp: bool) -> Sweep:
        """The longest go first, among as many heads as have their columns in the cache."""
        b, problem, width, section = self.b, self.problem, self.tiling.columns, self._section
        number, within = b.unflatten(item, [b.divide_up(self.heads, section), section * self.down])
        is_even = shapes.exact_quotient(self.heads, section) is not None
        rest = (
            section
            if is_even
            else b.size_function("minimum", self.heads - number * section, section)
        )
        heads = bounded(b, rest, 1, section)
        rank = bounded(b, b.divide(within, heads), 0, shapes.value_range(self.down)[1] - 1)
        head = number * section + b.remainder(within, heads)
        head = bounded(b, head, 0, shapes.value_range(self.heads)[1] - 1)
        position = b.unflatten(head, problem.leading)
        down = rank if problem.high is None else self.down - 1 - rank
        down = bounded(b, down, 0, shapes.value_range(self.down)[1] - 1)
        top, most = down * self.tiling.rows, shapes.value_range(self.across)[1]
        if (lists := self._lists) is None:
            first, steps = self._span(top)

            def in_band(step: Size) -> Block:
                return Block(bounded(b, first + step, 0, most - 1) * width, None)

            return Sweep(position, top, steps, in_band)
        own: Size = 0
        for index, length in zip([*position, down], [*self._varied, self.down], strict=True):
            own = own if length == 1 else own * length + index

        def entry(place: Size, high: int) -> Size:
            word = b.read_element(lists, [own, place])
            return agreed(b, word, high) if is_whole_warp else bounded(b, word, 0, high)

        def listed(step: Size) -> Block:
            across, is_mixed = b.unflatten(entry(1 + step, 2 * most - 1), [max(most, 2), 2])
            return Block(across * width, b.compare("equal", is_mixed, 1))

        return Sweep(position, top, entry(0, most), listed)


def _class_of(b: KernelBuilder, is_visible: Value) -> Value:
    options = (b.const(np.int32(kind)) for kind in (_SHOWS, _HIDES))
    return b.scalar("where", [is_visible, *options], ScalarType(_INT32))
