"""Giving the tiles of a nest to threads, one anti-diagonal after the other.

A tile needs only those above it and to its left, so all on one anti-diagonal, a *wave*, are
independent. A wave is an ordinary launch. Threads that each took a band of rows and waited for
their neighbours would need no launches, but one that lost its core would then hold up the rest.

The rows may be time steps, whose cells are the rows of a grid. They run in *rounds* of some tens of
milliseconds, between which every row is either done or untouched, and a poll can be served.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.passes.recurrences.copies import Copy, add_strips
from framejit.compiler.passes.recurrences.loop_bounds import (
    choice,
    greatest,
    is_less,
    least,
    length_of_strip,
    named,
    rounded_down,
    usual_trips,
)
from framejit.compiler.passes.recurrences.row_nests import RowNest, Stretch
from framejit.compiler.passes.recurrences.tile_products import TileProducts
from framejit.ir import Builder, Region, Value, dataflow, size_of
from framejit.shapes import Size

_FAR = 2**56  # columns within this can be added and subtracted freely


class _Edge(NamedTuple):
    """A column that moves evenly from row to row."""

    slope: int
    first: Size

    def skewed(self, skew: int, first_row: Size = 0) -> _Edge:
        """With the rows counted from that one."""
        return _Edge(self.slope + skew, self.first + self.slope * first_row)


class Tiling(NamedTuple):
    skew: int
    height: int
    width: int
    by_columns: bool = False  # whether a tile runs column by column, each of which is independent


def _edge(nest: RowNest, column: Size) -> _Edge | None:
    slope, first = shapes.split_linear(column, nest.loop.index) or (None, 0)
    is_fixed = {*nest.inner, *nest.ends}.isdisjoint(shapes.free_symbols(first))
    is_near = all(abs(end) < _FAR for end in shapes.value_range(column))
    return _Edge(slope, first) if isinstance(slope, int) and is_fixed and is_near else None


def _outline(nest: RowNest) -> tuple[_Edge, _Edge] | None:
    """Straight edges that have all the cells of each row from the first up to the second."""
    spans = [(each.start, each.start + each.length) for each in nest.stretches]
    low, high = spans[0][0] - (len(spans) > 1), spans[-1][1]
    slacks = [slack for start, end in spans for slack in (start - low, high - end)]
    if any(shapes.value_range(slack)[0] < 0 for slack in slacks):
        return None
    left, right, *others = (_edge(nest, x) for x in (low, high, *(y for z in spans for y in z)))
    return (left, right) if left and right and all(others) else None


def has_straight_edges(nest: RowNest) -> bool:
    return _outline(nest) is not None


def can_tile(nest: RowNest) -> bool:
    """Given a skew. A tile has no values from the one to its left."""
    loops = [nest.loop, *(stretch.loop for stretch in nest.stretches if stretch.loop)]
    hands_on = any(map(nest.handed_on, nest.stretches)) or any(loop.results for loop in loops)
    return not hands_on and has_straight_edges(nest)


def _columns(nest: RowNest) -> int:
    return sum(cost.likely_trips(stretch.loop) for stretch in nest.stretches if stretch.loop)


def cell_work(nest: RowNest) -> int:
    """In 1/16 cycles."""
    on_arrays = dataflow.contains(nest.loop, ir.Map, ir.Forall)
    row = cost.estimate(cost.running_cost(nest.loop.body.nodes))
    return max(row // _columns(nest), 1) * (tuning.VECTOR_WORK if on_arrays else tuning.SCALAR_WORK)


def nest_work(nest: RowNest) -> int:
    return cost.likely_trips(nest.loop) * _columns(nest) * cell_work(nest)


def _rows_in_round(nest: RowNest) -> int:
    row_cost = max(cost.estimate(cost.running_cost(nest.loop.body.nodes)), 1)
    return min(cost.likely_trips(nest.loop), tuning.ROUND_COST // row_cost)


def _row_cost(nest: RowNest) -> Size:
    """That of the longest, in terms of the sizes at run time."""
    cost_by_index = cost.running_cost(nest.loop.body.nodes)
    most = shapes.least_in_terms_of(-cost_by_index, lambda symbol: symbol not in nest.inner)
    if most is None or not 0 < cost.estimate(-most) < 64 * cost.estimate(cost_by_index):
        return cost.iteration_cost(nest.loop)
    return -most


def strip_height(b: Builder, nest: RowNest, most: int) -> tuple[Size, int]:
    """How many rows may run between two polls, and how many that is likely to be."""
    row_cost = b.size_function("maximum", _row_cost(nest), 1)
    fitting = b.size_function("floor_divide", tuning.ROUND_COST, row_cost)
    return greatest(b, least(b, fitting, most), 1), max(min(_rows_in_round(nest), most), 1)


def grown(nest: RowNest, tiling: Tiling) -> Tiling:
    """With tiles that repay a launch, and are no more than many threads need."""
    rows, columns, work = _rows_in_round(nest), _columns(nest), cell_work(nest)
    skew, height, width, by_columns = tiling
    while height * width * work < tuning.TILE_WORK or (
        min(rows // height, columns // width) > tuning.MAX_TILES_ACROSS
    ):
        if rows * width > columns * height and 2 * height * max(skew, 1) <= width:
            height *= 2
        else:
            width *= 2
    return Tiling(skew, height, width, by_columns)


def likely_threads(nest: RowNest, tiling: Tiling) -> float:
    """The tiles in an average wave, or 0 if the waves would not move through the nest."""
    outline = _outline(nest)
    assert outline is not None
    skew, height, width, _ = tiling
    if any(width + edge.skewed(skew).slope * height < 0 for edge in outline):
        return 0
    rows = max(_rows_in_round(nest), 1)
    left, right = (edge.skewed(skew) for edge in outline)
    span = cost.estimate(right.first - left.first) + right.slope * rows
    return rows * _columns(nest) / (rows * width + max(span, 1) * height)


def run_in_waves(
    b: Builder, region: Region, nest: RowNest, tiling: Tiling, products: TileProducts | None = None
) -> None:
    loop = nest.loop
    assert isinstance(loop, ir.For)

    def one_round(first: Size, rows: Size, _: list[Value]) -> list[Value]:
        _Round(b, nest, tiling, products, first, rows).add()
        return []

    with b.inserting(region, loop, replace=True):
        row_cost = b.size_function("maximum", _row_cost(nest), 1)
        budget = tuning.ROUND_COST * (tuning.PRODUCT_SPEED if products else 2) // tiling.height
        tile_rows = b.size_function("floor_divide", budget, row_cost)
        rows = b.size_function("maximum", tile_rows, 1) * tiling.height
        for inner in (x for x in loop.body.walk() if isinstance(x, ir.CountedLoop)):
            inner.trips = usual_trips(inner)  # which the bounds in a tile no longer tell
        add_strips(b, loop, rows, one_round, trips=1)


def _solutions(b: Builder, count: Size, conditions: Sequence[_Edge]) -> tuple[Size, Size]:
    """The range of those `k` below `count` for which each `slope * k + first` is not negative."""
    firsts, ends = list[Size]([0]), [count]
    for slope, rest in conditions:
        if slope > 0:
            firsts.append(-rounded_down(b, rest, slope))
        elif slope < 0:
            ends.append(rounded_down(b, rest, -slope) + 1)
        else:
            ends[0] = choice(b, is_less(b, rest, 0), 0, ends[0])
    return greatest(b, *firsts), least(b, *ends)


class _Round:
    """Its rows count from 0, and its columns are skewed."""

    def __init__(
        self,
        b: Builder,
        nest: RowNest,
        tiling: Tiling,
        products: TileProducts | None,
        first: Size,
        rows: Size,
    ) -> None:
        self.b, self.nest, self.products, self.first, self.rows = b, nest, products, first, rows
        self.skew, self.height, self.width, self.by_columns = tiling
        self.threads = max(round(likely_threads(nest, tiling)), 1)

    def add(self) -> None:
        b, height, width = self.b, self.height, self.width
        bands, outline = rounded_down(b, self.rows + height - 1, height), _outline(self.nest)
        assert outline is not None
        left, right = (edge.skewed(self.skew, self.first) for edge in outline)
        # The tile of band `k` in wave `w` starts at column `(w - k) * width`. So these are each
        # band's least column and its greatest, plus `k * width`.
        low = _Edge(width + left.slope * height, left.first + min(0, left.slope * (height - 1)))
        high = _Edge(width + right.slope * height, right.first + max(0, right.slope * (height - 1)))
        first_wave = rounded_down(b, low.first, width)
        last_wave = rounded_down(b, high.first - 1 + high.slope * (bands - 1), width)

        def one_wave(index: Value, _: list[Value]) -> list[Value]:
            reach = (first_wave + size_of(index)) * width
            has_begun = _Edge(-low.slope, reach + width - 1 - low.first)
            is_unfinished = _Edge(high.slope, high.first - 1 - reach)
            top, end = _solutions(b, bands, [has_begun, is_unfinished])
            tiles = b.forall(
                end - top, lambda k: self.add_tile(named(b, top + k), reach), vector=False
            )
            tiles.parallel, tiles.trips = True, self.threads
            tiles.work = b.const(height * width * cell_work(self.nest))
            return []

        cells = cost.likely_trips(self.nest.loop) * _columns(self.nest)
        trips = max(cells // (height * width * self.threads), 1)
        b.for_loop(last_wave + 1 - first_wave, [], one_wave, stays_serial=True, trips=trips)

    def add_tile(self, band: Size, reach: Size) -> None:
        b, top, column = self.b, band * self.height, reach - band * self.width
        rows = length_of_strip(b, self.rows - top, self.height)
        tile = _Tile(self, named(b, self.first + top), rows, named(b, column - self.skew * top))
        if self.by_columns:
            b.for_loop(self.width, [], lambda k, _: tile.add_column(size_of(k)), stays_serial=True)
        elif self.height == 1:
            tile.add_row(0)
        else:
            add_row = functools.partial(b.for_loop, trips=self.height, stays_serial=True)
            add_row(rows, [], lambda k, _: tile.add_row(size_of(k)))


class _Tile:
    """Its row `k` is the nest's `first + k`, and starts at the nest's `column - skew * k`."""

    def __init__(self, of: _Round, first: Size, rows: Size, column: Size) -> None:
        self.b, self.nest, self.skew, self.width = of.b, of.nest, of.skew, of.width
        self.first, self.rows, self.column, self.height = first, rows, column, of.height
        self.rules = of.products.add(of.b, first, rows, column, of.width) if of.products else {}

    def row(self, k: Size) -> Copy:
        row = self.nest.row(self.b, self.first + k)
        row.rules = self.rules
        return row

    def add_row(self, k: Size) -> list[Value]:
        b, row = self.b, self.row(k)
        for stretch in self.nest.stretches:
            ahead = self.column - self.skew * k - row.size(stretch.start)
            first = greatest(b, ahead, 0)
            end = least(b, ahead + self.width, row.size(stretch.length))
            if stretch.loop:
                row.add_loop(stretch.loop, first, end, [], trips=self.width)
            else:
                with b.when(is_less(b, first, end)):
                    row.add(stretch.nodes)
        return []

    def add_column(self, offset: Size) -> list[Value]:
        for stretch in self.nest.stretches:
            self.add_cells(stretch, self.column + offset)
        return []

    def add_cells(self, stretch: Stretch, column: Size) -> None:
        b = self.b
        edges = (_edge(self.nest, x) for x in (stretch.start, stretch.start + stretch.length))
        start, end = (edge.skewed(self.skew, self.first) for edge in edges if edge)
        has_begun = _Edge(-start.slope, column - start.first)
        top, bottom = _solutions(
            b, self.rows, [has_begun, _Edge(end.slope, end.first - 1 - column)]
        )

        def one_cell(k: Size) -> None:
            row = self.row(top + k)
            if stretch.loop:
                row.add_iteration(stretch.loop, has_begun.first + has_begun.slope * (top + k))
            else:
                row.add(stretch.nodes)

        b.forall(bottom - top, one_cell, vector=False).trips = self.height if stretch.loop else 1
