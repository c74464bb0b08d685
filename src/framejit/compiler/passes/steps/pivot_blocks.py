"""Taking each row of a matrix through several pivots at once, as in elimination and Floyd-Warshall.

Each step passes over the whole matrix. Here the *panel*, which is the rows that are a round's
pivots, goes through the round first, and each pivot is saved as it was whenever other rows would
have read it. After that no row needs another. A *strip* of a few stays in cache for the whole
round, and there is one launch for all the strips.

Where the step has one `Update`, a strip takes only the pivots' own columns step by step, and notes
each step's scalars. A vector of its other columns then takes all the steps in registers.

A matrix product would be faster still for an elimination, but would change the bits.
"""

from __future__ import annotations

import contextlib

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.analysis.coordinates import accesses_in, axes_of
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.footprint import bytes_of
from framejit.compiler.analysis.rows import has_long_rows
from framejit.compiler.passes.nests.nest_editing import merge_fusions, redirect
from framejit.compiler.passes.recurrences.copies import Copy
from framejit.compiler.passes.recurrences.loop_bounds import (
    choice,
    greatest,
    is_less,
    least,
    rounded_down,
)
from framejit.compiler.passes.steps.pivot_steps import Part, PivotStep, Turns, Update
from framejit.compiler.passes.steps.rounds import Round, Step, Unsuited, require, run_in_rounds
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Node, ScalarType, Value, size_of
from framejit.shapes import Size

_Range = tuple[Size, Size]


def block_pivots(b: Builder, step: Step) -> None:
    require(cost.code_size(step.work) <= tuning.MAX_PIVOTED_NODES, "it has too much code")
    blocks = _Blocks(b, PivotStep(b, step))
    run_in_rounds(b, step, blocks.steps, blocks.add)
    how = "in registers " * bool(blocks.update)
    log_verdict(step.loop, f"takes strips of its rows {how}through {blocks.steps} steps at a time")


def _row_size(root: Value) -> Size:
    return axes_of(root)[0][1]


def _pivot_roots(part: Part) -> list[Value]:
    return list(dict.fromkeys(read.array.root for read in part.pivot_reads))


class _Blocks:
    def __init__(self, b: Builder, plan: PivotStep) -> None:
        self.b, self.plan, self.step, self.height = b, plan, plan.step, tuning.PIVOTED_STRIP
        matrix = max(plan.grids, key=bytes_of)
        require(has_long_rows(matrix), "its rows are short")
        self.update: Update | None = None
        with contextlib.suppress(Unsuited):
            self.update = Update(plan, matrix)
        require(self.update or bytes_of(matrix) >= tuning.TILED_FROM, "it is in cache as it is")
        is_large = estimate(axes_of(matrix)[0][0]) >= tuning.MORE_PIVOTS_FROM
        self.steps = tuning.PIVOTS * (1 + is_large)
        self.sizes = {new: self.largest(new.array.size) for new in self.step.made}
        kept = [*self.sizes.items()]
        for turns in plan.turns:
            roots = (root for part in turns.parts for root in _pivot_roots(part))
            kept += ((root, turns.times * _row_size(root)) for root in roots)
        total = self.steps * sum(estimate(size) * x.dtype.itemsize for x, size in kept)
        require(total <= tuning.MEMORY_ALLOWANCE, "its pivots are too large to keep")
        self.number = b.loop_index(self.steps)  # stands in the parts for a step's, in its round

    def largest(self, size: Size) -> Size:
        negated = shapes.least_in_terms_of(-size, lambda x: self.step.is_fixed(size_of(x)))
        if negated is None:
            raise Unsuited("the size of an array depends on the data")
        return -negated

    def add(self, round_: Round) -> None:
        b, plan, self.round = self.b, self.plan, round_
        top = least(b, *self.at_both_ends(plan.pivot))
        self.panel = top, top + round_.count
        # Each step has its own stretch of the new arrays.
        new = {root: b.empty(root.dtype, [self.steps * size]) for root, size in self.sizes.items()}
        for part in plan.parts:
            stretches: dict[Node, tuple[Value, Size]] = {
                node: (new[root], size_of(self.number) * self.sizes[root])
                for node, _ in accesses_in(part.region.nodes)
                if (root := node.array.root) in new
            }
            redirect(b, part.region, stretches)
        self.saved = {
            (part.region, root): b.empty(root.dtype, [self.steps * turns.times * _row_size(root)])
            for turns in plan.turns
            for part in turns.parts
            for root in _pivot_roots(part)
        }
        # As the loop that has the threads, it keeps them from the few rows inside it.
        panel = b.forall(1, lambda _: self.add_steps(self.panel, is_panel=True), vector=False)
        panel.parallel = True
        for turns in plan.turns:
            for part in turns.parts:
                self.read_saved_pivots(part, self.slot(turns) - plan.pivot)
        self.add_strips()

    def at_both_ends(self, size: Size) -> list[Size]:
        ends = self.round.first, self.round.first + self.round.count - 1
        return [shapes.substitute(size, {self.step.index: end}) for end in ends]

    def slot(self, turns: Turns) -> Size:
        """The row in which its parts' pivots are saved."""
        return size_of(self.number) * turns.times + (size_of(turns.loop.index) if turns.loop else 0)

    def read_saved_pivots(self, part: Part, rows_on: Size) -> None:
        roots: dict[Node, Value] = {read: read.array.root for read in part.pivot_reads}
        moves = {x: (self.saved[part.region, y], rows_on * _row_size(y)) for x, y in roots.items()}
        redirect(self.b, part.region, moves)

    def span(self) -> _Range:
        """Of the rows that the round updates."""
        starts, ends = list[Size](), list[Size]()
        for part, loop in ((part, part.rows) for part in self.plan.parts if part.rows):
            start, end = part.origin, part.origin + size_of(loop.count)
            if self.plan.follows_step(start) and self.plan.follows_step(end):
                starts += self.at_both_ends(start)
                ends += self.at_both_ends(end)
            else:
                starts.append(0)
                ends += (axes_of(root)[0][0] for root in self.plan.grids)
        return least(self.b, *starts), greatest(self.b, *ends)

    def add_strips(self) -> None:
        b, height, (top, bottom), (start, end) = self.b, self.height, self.panel, self.span()
        above, below = (
            rounded_down(b, greatest(b, rows, 0) + height - 1, height)
            for rows in (top - start, end - bottom)
        )

        def strip(number: Size) -> None:
            is_above = is_less(b, number, above)
            first = choice(b, is_above, start + number * height, bottom + (number - above) * height)
            self.add_strip((first, least(b, first + height, choice(b, is_above, top, end))))

        once = cost.running_cost(self.step.work, self.step.inner - {self.step.index})
        share = b.size_function("floor_divide", once, greatest(b, above + below, 1))
        # In registers a step has no loads and stores, which are most of its cost.
        work = rounded_down(b, share * self.round.count * tuning.VECTOR_WORK, 1 + bool(self.update))
        estimated = b.size_value(work)
        strips = b.forall(above + below, strip, vector=False)
        strips.parallel, strips.work = True, estimated
        merge_fusions(b.graph, self.step.work, strips)

    def add_strip(self, rows: _Range) -> None:
        if update := self.update:
            self.noted = {
                x: self.b.empty(x.dtype, [self.steps, self.height]) for x in update.scalars()
            }
        self.add_steps(rows, is_panel=False)
        if update:
            self.add_other_columns(update, rows)

    def start_step(self, number: Value) -> Copy:
        copy = self.round.copy(self.step.work, size_of(number))
        copy.values[self.number] = number
        return copy

    def add_steps(self, rows: _Range, is_panel: bool) -> None:
        b = self.b

        def one_step(number: Value, _: list[Value]) -> list[Value]:
            values = self.start_step(number).values
            for turns in self.plan.turns:
                if turns.loop:
                    add_turns(turns, turns.loop, values)
                else:
                    self.add_parts(turns, values, rows, is_panel)
            return []

        def add_turns(turns: Turns, loop: ir.For, values: dict[Value, Value]) -> None:
            def one_turn(turn: Value, _: list[Value]) -> list[Value]:
                self.add_parts(turns, values | {loop.index: turn}, rows, is_panel)
                return []

            b.for_loop(turns.times, [], one_turn, rolled=True)

        b.for_loop(self.round.count, [], one_step, rolled=True, trips=self.steps)

    def add_parts(
        self, turns: Turns, values: dict[Value, Value], rows: _Range, is_panel: bool
    ) -> None:
        for part in turns.parts:
            copy = Copy(self.b, values)
            for root in _pivot_roots(part) if is_panel else ():
                pivot, slot = copy.size(self.plan.pivot), copy.size(self.slot(turns))
                self.save_row(root, pivot, self.saved[part.region, root], slot)
            if part.rows:
                self.add_rows(part, part.rows, copy, rows, None if is_panel else self.update)
            elif is_panel:
                copy.add(part.region.nodes)

    def save_row(self, root: Value, row: Size, saved: Value, slot: Size) -> None:
        b, (rows, width) = self.b, axes_of(root)[0]

        def move(k: Size) -> None:
            at = [root, b.size_value(row * width + k)]
            element = b.emit(ir.LoadAt, at, ScalarType(root.dtype))
            b.add(ir.StoreAt([saved, b.size_value(slot * width + k), element]))

        # A step that has no rows to update need not have a pivot either.
        with b.when(b.combine("bitwise_and", is_less(b, -1, row), is_less(b, row, rows))):
            b.forall(width, move)

    def clipped(self, loop: ir.Forall, origin: Size, copy: Copy, within: _Range) -> _Range:
        """The iterations that are at those rows or columns."""
        b, origin, count = self.b, copy.size(origin), copy.size(size_of(loop.count))
        return greatest(b, within[0] - origin, 0), least(b, within[1] - origin, count)

    def add_rows(
        self, part: Part, loop: ir.Forall, copy: Copy, rows: _Range, update: Update | None
    ) -> None:
        b, b.origin = self.b, loop.origin
        copy.add(part.region.nodes[:-1])
        first, end = self.clipped(loop, part.origin, copy, rows)

        def one_row(k: Size) -> None:
            copy.values[loop.index], nodes = b.size_value(first + k), loop.body.nodes[:-1]
            if update and update.rows is loop:
                position = nodes.index(update.columns)
                copy.add(nodes[:position])
                self.add_pivots_columns(update, copy, copy.size(part.origin) + first + k - rows[0])
                nodes = nodes[position + 1 :]
            copy.add(nodes)

        b.forall(end - first, one_row, vector=False).trips = self.height

    def add_pivots_columns(self, update: Update, copy: Copy, row: Size) -> None:
        """`row` counts within the strip."""
        b, loop = self.b, update.columns
        with b.when(is_less(b, 0, copy.size(size_of(loop.count)))):
            ahead = Copy(b, copy.values)
            ahead.add([x for x in update.needed_for([*self.noted]) if x in loop.body.nodes])
            place = b.size_value(copy.size(size_of(self.number)) * self.height + row)
            for value, notes in self.noted.items():
                b.add(ir.StoreAt([notes, place, *ahead.get([value])]))
            first, end = self.clipped(loop, update.origin, copy, self.panel)
            near = b.forall(
                end - first, lambda k: Copy(b, copy.values).add_iteration(loop, first + k)
            )
            near.trips = self.steps

    def add_other_columns(self, update: Update, strip: _Range) -> None:
        """Outside the panel, every step has the rows and the columns that the first has."""
        b, (top, bottom) = self.b, self.panel
        start, end = update.part.origin, update.part.origin + size_of(update.rows.count)
        first, last = greatest(b, start, strip[0]), least(b, end, strip[1]) - 1
        left, right = update.origin, update.origin + size_of(update.columns.count)

        def one_side(side: Value, _: list[Value]) -> list[Value]:
            is_left = is_less(b, size_of(side), 1)
            low = choice(b, is_left, left, greatest(b, left, bottom))
            high = choice(b, is_left, least(b, right, top), right)
            columns = b.forall(
                high - low, lambda k: self.add_column(update, rows, strip[0], low + k), vector=True
            )
            columns.trips = cost.likely_trips(update.columns)
            return []

        with b.when(is_less(b, first - 1, last)):
            # A strip that is short takes its last row more than once, to the same effect.
            rows = [least(b, first + k, last) for k in range(self.height)]
            b.for_loop(2, [], one_side, rolled=True)

    def add_column(
        self, update: Update, rows: list[Size], strips_first: Size, column: Size
    ) -> None:
        b, matrix = self.b, update.store.array.root
        places = [[matrix, b.size_value(row * _row_size(matrix) + column)] for row in rows]
        olds = [load.result for load in update.olds]
        nodes = update.needed_for([update.store.value], known={*olds, *self.noted})

        def one_step(number: Value, elements: list[Value]) -> list[Value]:
            values, following = self.start_step(number).values, []
            for row, element in zip(rows, elements, strict=True):
                copy = Copy(b, values | dict.fromkeys(olds, element))
                copy.values[update.rows.index] = b.size_value(row - copy.size(update.part.origin))
                copy.values[update.columns.index] = b.size_value(column - copy.size(update.origin))
                place = b.size_value(size_of(number) * self.height + row - strips_first)
                for value, notes in self.noted.items():
                    copy.values[value] = b.emit(ir.LoadAt, [notes, place], value.type)
                copy.add(nodes)
                following.append(
                    b.scalar("convert", copy.get([update.store.value]), ScalarType(matrix.dtype))
                )
            return following

        elements = [b.emit(ir.LoadAt, place, ScalarType(matrix.dtype)) for place in places]
        news = b.for_loop(self.round.count, elements, one_step, rolled=True, trips=self.steps)
        for place, new in zip(places, news, strict=True):
            b.add(ir.StoreAt([*place, new]))
