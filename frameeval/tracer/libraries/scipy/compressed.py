"""Loops over a matrix in compressed rows or columns. A *line* is one of those rows or columns.

They are written in the IR, where SciPy's own kernels could be neither threaded nor inlined into
the loop around them. On a CPU terms are added in SciPy's order. Like it they report no float
errors. SciPy trusts the index arrays, which a program is free to spoil. Here each index is clamped,
which keeps every access in bounds with no way out of the loop.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from framejit import shapes
from framejit.ir import PY_INT, Builder, DType, ScalarType, Value, ViewMap
from framejit.ir.routines import LibraryCall
from framejit.ops.common.arrays import (
    copied,
    dense_type,
    expanded,
    for_each_index,
    iota,
    section,
    tabulated,
)
from framejit.ops.common.hazards import quietly
from framejit.ops.common.layout import is_contiguous
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.common.sizes import require, require_at_most
from framejit.ops.externs import call_routine
from framejit.ops.shape.selection import taken
from framejit.ops.table import Traced, call, wrap
from framejit.shapes import Size

MOST_ENTRIES = 2**31 - 1  # SciPy chooses the dtype of its indices by this
# Lines that scatter are cut into blocks, each with sums of its own, so that threads can share them.
# The blocks follow from the sizes alone, and so the bits do not depend on the threads.
_MOST_BLOCKS, _ENTRIES_PER_BLOCK, _ENTRIES_PER_SUM = 16, 200_000, 16
_TILE = 256
_SHARED_LINE = 32  # entries, on average, from which a GPU's threads share a row
_CHUNK = 64  # entries that one of them totals, of a far longer row


def _clamped(b: Builder, value: Size, low: Size, high: Size) -> Size:
    return b.size_function("minimum", b.size_function("maximum", value, low), high)


def _index_at(array: Traced, place: Size, most: Size) -> Size:
    """An element, or `most` if it is larger or negative, which unsigned is one comparison."""
    b, unsigned = array.b, ScalarType(np.dtype(np.uint64))
    sides = b.load(array.value, [place]), b.size_value(most)
    least = b.scalar("minimum", [b.scalar("convert", [x], unsigned) for x in sides], unsigned)
    index = b.scalar("convert", [least], PY_INT)
    index.low, index.high, index.at_most = 0, shapes.value_range(most)[1], (most,)
    return b.size(index)


def _within(indices: Traced, size: Size) -> Traced:
    b = indices.b
    return apply("minimum", apply("maximum", cast(b, indices, np.int64), 0), operand(b, size - 1))


def _counts_up_to(table: Traced, keys: Traced) -> Traced:
    """Of a sorted vector's entries. It is a call, so that a loop makes it only once."""
    b, type_ = table.b, dense_type(np.dtype(np.int64), keys.shape)
    if not b.decide(b.compare("greater", table.size, 0), True, "a sparse matrix has entries"):
        return expanded(cast(b, 0, np.int64), keys.shape)
    args = [table, keys, "right"]
    return call_routine(b, "numpy.searchsorted", np.searchsorted, args, [type_], LibraryCall)[0]


def _line_of(x: Traced, *index: Size) -> Traced:
    """`x[index]`, for an index that is known to be in range."""
    rest = x.shape[len(index) :]
    if not rest:
        return Traced(x.b, x.b.load(x.value, index))
    steps = tuple((len(index) + axis, axis, 1) for axis in range(len(rest)))
    return Traced(x.b, x.b.view(x.value, rest, ViewMap((*index, *[0] * len(rest)), steps)))


def _add_to(x: Traced, index: Sequence[Size], term: Traced) -> None:
    total = apply("add", old := _line_of(x, *index), term).value
    if total.is_array:
        x.b.store(old.value, total)
    else:
        x.b.put(x.value, index, total)


def product_of_entries(
    data: Traced,
    rows: Traced,
    columns: Traced,
    height: Size,
    dense: Traced,
    mask: Traced | None = None,
) -> Traced:
    """A GPU's product with a dense operand, of a matrix whose entries may come in any order.

    They are sorted into rows, which a loop does only once. That is no slower than one scatter of
    the terms would be, and keeps their order within each row.
    """
    b, width = data.b, dense.shape[0]
    require(b, width - 1, "a sparse matrix is not empty")
    keys = _within(rows, height)
    keys = keys if mask is None else apply("where", mask, keys, operand(b, height))
    if shapes.value_range(height)[1] <= MOST_ENTRIES or rows.dtype == np.int32:
        keys = apply("convert", keys, dtype=np.uint32)
    order = call(b, np.argsort, keys, kind="stable")
    keys, data, columns = (taken(x, order) for x in (keys, data, columns))
    pointers = _counts_up_to(keys, iota(b, [height + 1]) - 1)
    return Compressed(data, columns, pointers, width, by_rows=True).times(dense)


@dataclass(frozen=True, eq=False)
class Compressed:
    """`indices` are positions along a line, whose `length` is at least 1."""

    data: Traced
    indices: Traced
    pointers: Traced | None  # None for a vector, which is one line
    length: Size
    by_rows: bool

    @property
    def b(self) -> Builder:
        return self.data.b

    @property
    def lines(self) -> Size:
        return 1 if self.pointers is None else self.pointers.shape[0] - 1

    @property
    def shape(self) -> tuple[Size, ...]:
        if self.pointers is None:
            return (self.length,)
        return (self.lines, self.length) if self.by_rows else (self.length, self.lines)

    @property
    def transposed(self) -> Compressed:
        return (
            self if self.pointers is None else dataclasses.replace(self, by_rows=not self.by_rows)
        )

    def _span(self, first: Size, count: Size = 1) -> tuple[Size, Size]:
        """Where the entries of some lines start, and how many there are."""
        b, (capacity,) = self.b, self.data.shape
        if self.pointers is None:
            return 0, capacity
        start, stop = (_index_at(self.pointers, k, capacity) for k in (first, first + count))
        return start, b.size_function("maximum", stop - start, 0)

    def _fold(
        self,
        line: Size,
        dtype: DType,
        step: Callable[[Size, Traced, list[Value]], list[Value]],
        inits: Sequence[Value] = (),
    ) -> list[Value]:
        """A loop that gives each entry of a line, and its position, to `step`."""
        b, (start, count) = self.b, self._span(line)

        def body(index: Value, carried: list[Value]) -> list[Value]:
            place = start + b.size(index)
            position = _index_at(self.indices, place, self.length - 1)
            with quietly(b):
                return step(position, cast(b, _line_of(self.data, place), dtype), carried)

        return b.for_loop(count, inits, body, rolled=True)  # Most lines are short.

    def _sum(self, line: Size, dtype: DType, term: Callable[[Size, Traced], Traced]) -> Traced:
        def step(position: Size, entry: Traced, totals: list[Value]) -> list[Value]:
            return [self.b.combine("add", totals[0], term(position, entry).value)]

        return Traced(self.b, self._fold(line, dtype, step, [cast(self.b, 0, dtype).value])[0])

    def _for_each(self, line: Size, dtype: DType, visit: Callable[[Size, Traced], None]) -> None:
        def step(position: Size, entry: Traced, _: list[Value]) -> list[Value]:
            visit(position, entry)
            return []

        self._fold(line, dtype, step)

    def _zeros(self, dtype: DType, *shape: Size) -> Traced:
        return expanded(cast(self.b, 0, dtype), shape)

    # Dense results

    def times(self, dense: Traced) -> Traced:
        """`self @ dense`, in the dtype of a vector or a matrix with the right number of rows."""
        if dense.ndim == 2 and not is_contiguous(dense):
            dense = copied(dense)
        if not self.b.runs_on_cpu and self.pointers is not None:
            return self._product_on_gpu(dense)
        return self._gathered_product(dense) if self.by_rows else self._scattered_product(dense)

    def _product_on_gpu(self, dense: Traced) -> Traced:
        """Threads may share a row. The whole chunks within rows are totalled first, so that one
        very long row cannot keep the rest of the GPU waiting.
        """
        assert self.pointers is not None
        b, dtype, (capacity,) = self.b, dense.dtype, self.data.shape
        pointers = self.pointers
        if not self.by_rows:
            lines = _counts_up_to(pointers, iota(b, [capacity])) - 1
            is_entry = (lines >= 0) & (lines < wrap(b, self.lines))  # The arrays may have room.
            lines = apply("convert", lines, dtype=pointers.dtype)
            return product_of_entries(self.data, self.indices, lines, self.length, dense, is_entry)

        are_long = (b.hint(capacity) or 0) >= _SHARED_LINE * (b.hint(self.lines) or 1)
        is_shared, columns = are_long and dense.ndim == 1, dense.shape[1:]
        chunk = _CHUNK * (_SHARED_LINE if is_shared else 1)
        chunks = b.size_function("floor_divide", capacity, chunk)
        firsts = iota(b, [chunks]) * chunk
        following = _within(_counts_up_to(pointers, firsts), self.lines + 1)
        is_whole = taken(pointers, following) >= firsts + chunk

        def in_order(count: Size, term: Callable[[Size], Traced]) -> Traced:
            def step(k: Value, totals: list[Value]) -> list[Value]:
                return [b.combine("add", totals[0], term(b.size(k)).value)]

            return Traced(b, b.for_loop(count, [cast(b, 0, dtype).value], step, rolled=True)[0])

        def of_entries(start: Size, count: Size, column: Sequence[Size]) -> Traced:
            def term(k: Size) -> Traced:
                factor = _line_of(
                    dense, _index_at(self.indices, start + k, self.length - 1), *column
                )
                return apply("multiply", cast(b, _line_of(self.data, start + k), dtype), factor)

            if not is_shared:
                return in_order(count, term)
            entries, indices = (section(x, 0, start, count) for x in (self.data, self.indices))
            factors = Traced(b, b.gather(dense.value, [_within(indices, self.length).value]))
            terms = apply("multiply", cast(b, entries, dtype), factors)
            return Traced(b, b.reduce("add", terms.value, [0]))

        def of_chunk(at: Sequence[Size]) -> Traced:
            count = apply("where", _line_of(is_whole, at[0]), chunk, cast(b, 0, np.int64))
            return of_entries(at[0] * chunk, _clamped(b, b.size(count.value), 0, chunk), at[1:])

        totals = tabulated(b, dtype, [chunks, *columns], of_chunk)

        def of_row(at: Sequence[Size]) -> Traced:
            start, count = self._span(at[0])
            first = b.size_function("floor_divide", start + chunk - 1, chunk)
            last = b.size_function("floor_divide", start + count, chunk)
            whole = b.size_function("maximum", last - first, 0)
            has_whole = b.size_function("minimum", whole, 1)
            tail = has_whole * b.size_function("remainder", start + count, chunk)
            head = b.size_function("maximum", count - whole * chunk - tail, 0)
            total = of_entries(start, head, at[1:])
            total = apply(
                "add", total, in_order(whole, lambda k: _line_of(totals, first + k, *at[1:]))
            )
            return apply("add", total, of_entries(start + count - tail, tail, at[1:]))

        return tabulated(b, dtype, [self.lines, *columns], of_row)

    def _gathered_product(self, dense: Traced) -> Traced:
        b, dtype = self.b, dense.dtype

        def term(position: Size, entry: Traced) -> Traced:
            return apply("multiply", entry, _line_of(dense, position))

        if self.pointers is None:
            return self._sum(0, dtype, term)
        if dense.ndim == 1:
            return self._by_tiles(dtype, lambda line: self._sum(line, dtype, term))
        result = self._zeros(dtype, self.lines, dense.shape[1])

        def add_row(at: Sequence[Size]) -> None:
            self._for_each(at[0], dtype, lambda *entry: _add_to(result, at, term(*entry)))

        for_each_index(b, [self.lines], add_row)
        return result

    def _by_tiles(self, dtype: DType, element: Callable[[Size], Traced]) -> Traced:
        """An element for each line. The elementwise work that follows moves into a tiled loop."""
        b = self.b
        if isinstance(self.lines, int) and self.lines <= _TILE:
            return tabulated(b, dtype, [self.lines], lambda at: element(at[0]))
        result = Traced(b, b.empty(dtype, [self.lines]))
        tiles, length_of = b.blocks(self.lines, _TILE)

        def fill_tile(tile: Sequence[Size]) -> None:
            first, length = tile[0] * _TILE, length_of(tile[0])
            values = tabulated(b, dtype, [length], lambda at: element(first + at[0]))
            b.store(section(result, 0, first, length).value, values.value)

        for_each_index(b, [tiles], fill_tile)
        return result

    def _scattered_product(self, dense: Traced) -> Traced:
        b, dtype, shape = self.b, dense.dtype, (self.length, *dense.shape[1:])
        fewest = b.size_function("maximum", _ENTRIES_PER_SUM * self.length, _ENTRIES_PER_BLOCK)
        blocks = _clamped(
            b, b.size_function("floor_divide", self.data.shape[0], fewest), 1, _MOST_BLOCKS
        )
        is_whole = blocks == 1 or dense.ndim == 2
        sums = self._zeros(dtype, *shape) if is_whole else self._zeros(dtype, blocks, *shape)

        def add_lines(first: Size, count: Size, *block: Size) -> None:
            def add_line(at: Sequence[Size]) -> None:
                factor = _line_of(dense, line := first + at[0])

                def visit(position: Size, entry: Traced) -> None:
                    _add_to(sums, (*block, position), apply("multiply", entry, factor))

                self._for_each(line, dtype, visit)

            for_each_index(b, [count], add_line)

        def add_block(at: Sequence[Size]) -> None:
            width = b.size_function("floor_divide", self.lines + blocks - 1, blocks)
            first = at[0] * width
            add_lines(first, b.size_function("minimum", width, self.lines - first), *at)

        if is_whole:
            add_lines(0, self.lines)
            return sums
        for_each_index(b, [blocks], add_block)
        return Traced(b, b.reduce("add", sums.value, [0]))

    def element(self, line: Size, position: Size) -> Traced:
        """Entries at one position add up."""

        def term(found: Size, entry: Traced) -> Traced:
            return apply(
                "where", Traced(self.b, self.b.compare("equal", found, position)), entry, 0
            )

        return self._sum(line, self.data.dtype, term)

    def diagonal(self) -> Traced:
        count = self.b.size_function("minimum", self.lines, self.length)
        return tabulated(self.b, self.data.dtype, [count], lambda at: self.element(at[0], at[0]))

    def dense(self) -> Traced:
        """In the order of its lines."""
        b, dtype = self.b, self.data.dtype
        order = None if self.by_rows else (1, 0)
        result = Traced(b, b.fill(cast(b, 0, dtype).value, self.shape, order))

        def add_line(at: Sequence[Size]) -> None:
            def visit(position: Size, entry: Traced) -> None:
                index = (at[0], position) if self.by_rows else (position, at[0])
                _add_to(result, index[-result.ndim :], entry)

            self._for_each(at[0], dtype, visit)

        for_each_index(b, [self.lines], add_line)
        return result

    # Some of its lines, in new arrays

    def _with(self, data: Traced, indices: Traced, pointers: Traced) -> Compressed:
        return Compressed(data, indices, pointers, self.length, self.by_rows)

    def sliced(self, first: Size, count: Size) -> Compressed:
        assert self.pointers is not None
        b, (start, entries), dtype = self.b, self._span(first, count), self.pointers.dtype
        data, indices = (copied(section(x, 0, start, entries)) for x in (self.data, self.indices))
        if count == 1:  # These stay in registers.
            pointers = Traced(b, b.empty(dtype, [2]))
            for place, size in enumerate((0, entries)):
                b.put(
                    pointers.value,
                    [place],
                    apply("convert", Traced(b, b.size_value(size)), dtype=dtype).value,
                )
        else:
            own = section(self.pointers, 0, first, count + 1)
            pointers = apply("subtract", own, _line_of(own, 0))
        return self._with(data, indices, pointers)

    def taken(self, lines: Traced) -> Compressed:
        """By a vector of int64 that are in range."""
        assert self.pointers is not None
        b, (count,) = self.b, lines.shape
        starts, pointers = b.empty(np.int64, [count]), b.empty(np.int64, [count + 1])
        b.put(pointers, [0], zero := cast(b, 0, np.int64).value)

        def as_int64(size: Size) -> Value:
            return cast(b, wrap(b, size), np.int64).value

        def measure(index: Value, totals: list[Value]) -> list[Value]:
            start, entries = self._span(b.size(b.load(lines.value, [index])))
            total = b.combine("add", totals[0], as_int64(entries))
            b.put(starts, [index], as_int64(start))
            b.put(pointers, [b.size(index) + 1], total)
            return [total]

        total = b.size(b.for_loop(count, [zero], measure)[0])
        require_at_most(b, total, MOST_ENTRIES, "a sparse matrix keeps the dtype of its indices")
        sources = self.data, self.indices
        copies = [b.empty(x.dtype, [_clamped(b, total, 0, MOST_ENTRIES)]) for x in sources]

        def copy_line(at: Sequence[Size]) -> None:
            start = b.size(b.load(starts, at))
            first, last = (b.size(b.load(pointers, [at[0] + k])) for k in (0, 1))

            def copy_entry(step: Sequence[Size]) -> None:
                for source, copy in zip(sources, copies, strict=True):
                    b.put(copy, [first + step[0]], b.load(source.value, [start + step[0]]))

            for_each_index(b, [last - first], copy_entry)

        for_each_index(b, [count], copy_line)
        data, indices = (Traced(b, copy) for copy in copies)
        return self._with(
            data, indices, apply("convert", Traced(b, pointers), dtype=self.pointers.dtype)
        )
