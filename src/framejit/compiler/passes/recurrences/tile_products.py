"""One matrix product for most of the terms of a tile's dot products.

In a Cholesky or LU factorisation by dots, each cell multiplies a vector that belongs to its row by
one that belongs to its column. The terms that even the tile's first cell has are final before the
tile starts, so they are a product of two blocks. Each cell then adds the few that are left. That is
the blocked form of the factorisation.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler.analysis import dependence
from framejit.compiler.analysis.dependence import Access, access_to, can_meet
from framejit.compiler.analysis.inequalities import can_hold
from framejit.compiler.passes.batching.reindexing import is_viewable, view_along
from framejit.compiler.passes.recurrences.copies import Copy
from framejit.compiler.passes.recurrences.loop_bounds import (
    choice,
    greatest,
    is_less,
    least,
)
from framejit.compiler.passes.recurrences.row_nests import RowNest, Stretch
from framejit.ir import PY_INT, Builder, Node, Value, size_of
from framejit.shapes import Size


class _Dot(NamedTuple):
    """In terms of the row's index, and of the symbols for the column and the term."""

    node: ir.Reduce
    stretch: Stretch
    of_row: Access
    of_column: Access
    length: Size


class TileProducts:
    """For a nest with straight edges and no skew."""

    def __init__(self, nest: RowNest) -> None:
        self.nest, self.row, self.column, self.term = nest, nest.loop.index, *_symbols(2)
        self.dots = [dot for stretch in nest.stretches for dot in self._dots_of(stretch)]

    def _dots_of(self, stretch: Stretch) -> Iterator[_Dot]:
        if stretch.loop is None:
            return
        cell, nodes = (
            {stretch.loop.index: size_of(self.column) - stretch.start},
            stretch.loop.body.nodes,
        )
        for node in (x for x in nodes if isinstance(x, ir.Reduce) and x.fn == "add"):
            product = node.source.node
            if not isinstance(product, ir.Map) or product.fn != "multiply" or product not in nodes:
                continue
            is_dot = len(product.reads) == 2 and node.source.array.ndim == 1
            between = nodes[nodes.index(product) : nodes.index(node)]
            if not is_dot or node.source.dtype.char not in "fd":
                continue
            if self.nest.aliases.changed_by(*between):
                continue
            factors = [access_to(x, [size_of(self.term)]).substituted(cell) for x in product.reads]
            length = shapes.substitute(node.source.shape[0], cell)
            for of_row, of_column in (factors, factors[::-1]):
                if self._is_block(of_row, self.row) and self._is_block(of_column, self.column):
                    if self._grows(length):
                        yield _Dot(node, stretch, of_row, of_column, length)
                    break

    def _is_block(self, access: Access, across: Value) -> bool:
        """Whether it is a matrix of that symbol and the term, and follows memory along either."""
        changing = {*self.nest.inner, self.column, self.term}
        symbols = changing.intersection([access.base, *shapes.free_symbols(*access.indices)])
        if symbols != {across, self.term} or not is_viewable(access, [across, self.term]):
            return False
        offset = access.base.array.offset_of(access.indices)
        return any((shapes.split_linear(offset, x) or (0, 0))[0] == 1 for x in symbols)

    def _grows(self, length: Size) -> bool:
        """Whether a tile's first cell has the fewest terms."""
        for symbol in (self.row, self.column):
            slope, length = shapes.split_linear(length, symbol) or (-1, 0)
            if not isinstance(slope, int) or slope < 0:
                return False
        return self.nest.inner.isdisjoint(shapes.free_symbols(length))

    def _lengths(self, first: Size, column: Size) -> list[Size]:
        corner = {self.row: first, self.column: column}
        return [shapes.substitute(dot.length, corner) for dot in self.dots]

    def _span(self) -> tuple[Size, Size]:
        """The columns of a row that have a dot product."""
        first, last = self.dots[0].stretch, self.dots[-1].stretch
        return first.start, last.start + last.length

    def are_known_ahead(self) -> bool:
        """Whether the blocks lie within their arrays, and no tile writes what it takes."""
        start, end = self._span()
        for stretch in (dot.stretch for dot in self.dots):
            slacks = (stretch.start - start, end - stretch.start - stretch.length)
            if any(shapes.value_range(slack)[0] < 0 for slack in slacks):
                return False
        first, left = map(size_of, _symbols(2))
        row, column, term = map(size_of, (self.row, self.column, self.term))
        upper, lower, writer = (
            dependence.OtherIteration(dependence.varying_in(self.nest.inner)) for _ in range(3)
        )
        in_block = [row - first, column - left, column - upper.size(start), term]
        in_block += [
            lower.size(end) - 1 - column,
            *(x - 1 - term for x in self._lengths(first, left)),
        ]
        writes = [(stretch, access) for stretch, access in self.nest.accesses() if access.writes]
        for read in dict.fromkeys(x for dot in self.dots for x in (dot.of_row, dot.of_column)):
            for index, extent in zip(read.indices, read.base.shape, strict=True):
                if any(
                    can_hold([], [*in_block, beyond]) for beyond in (-1 - index, index - extent)
                ):
                    return False
            for stretch, write in (x for x in writes if x[1].base.root is read.base.root):
                in_tile = [writer.size(row) - first, writer.size(stretch.column) - left]
                if can_meet(read, writer.access(write), in_block + in_tile):
                    return False
        return True

    def add(
        self, b: Builder, first: Size, rows: Size, left: Size, width: int
    ) -> dict[Node, Callable[[Copy], Value]]:
        """At the start of a tile. Returns what its cells do in place of their dot products."""
        starts, ends = (
            [shapes.substitute(edge, {self.row: row}) for row in (first, first + rows - 1)]
            for edge in self._span()
        )
        start = greatest(b, left, least(b, *starts))
        columns = greatest(b, least(b, left + width, greatest(b, *ends)) - start, 0)
        shortest = least(b, *self._lengths(first, left))
        done = greatest(b, choice(b, is_less(b, 0, columns), shortest, 0), 0)

        @functools.cache
        def block(of_row: Access, of_column: Access) -> Value:
            a = view_along(b, of_row, {self.row: (first, rows), self.term: (0, done)})
            x = view_along(b, of_column, {self.term: (0, done), self.column: (start, columns)})
            return b.matmul(a, x)

        def finish(dot: _Dot, sums: Value, cell: Copy) -> Value:
            row, column = cell.size(size_of(self.row)), cell.size(dot.stretch.column)
            place = {self.row: row, self.column: column}

            def add_term(index: Value, total: list[Value]) -> list[Value]:
                here = place | {self.term: done + size_of(index)}
                factors = (each.substituted(here) for each in (dot.of_row, dot.of_column))
                term = b.combine("multiply", *(b.load(x.base, x.indices) for x in factors))
                return [b.combine("add", total[0], term)]

            rest = shapes.substitute(dot.length, place) - done
            so_far = b.load(sums, [row - first, column - start])
            return b.for_loop(rest, [so_far], add_term, rolled=True, trips=width // 2)[0]

        return {
            dot.node: functools.partial(finish, dot, block(dot.of_row, dot.of_column))
            for dot in self.dots
        }


def _symbols(count: int) -> list[Value]:
    return [Value(PY_INT) for _ in range(count)]
