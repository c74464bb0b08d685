"""Taking out of a sweep what it only keeps a tally of, such as its residual or its largest change.

Such a variable passes through every cell in order, and so would forbid any other order. But nothing
that is stored depends on it. So a strip of rows first runs without it, and leaves its terms in a
buffer. Then the tally takes them in the order that the program has, and keeps every bit. Of a
maximum's terms it needs only each row's largest. Python's `max` lets a row keep just that as it
goes, so that a strip can be tall enough for waves.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_trips
from framejit.compiler.passes.recurrences.copies import Copy, add_strips, ends_at_its_foot
from framejit.compiler.passes.recurrences.loop_bounds import choice, least
from framejit.compiler.passes.recurrences.running_extremes import Extreme, extreme_kept
from framejit.ir import PY_BOOL, Builder, Node, Region, Value, ViewMap, dataflow, size_of
from framejit.shapes import Size

_PURE = (ir.PureScalar, ir.If, ir.Block, ir.Break)
_WORST = {"greater": -math.inf, "less": math.inf}  # which beats nothing by that comparison


class Tally:
    """`values` are those of a nest that depend on what its outer loop carries."""

    def __init__(self, loop: ir.For, inner: ir.For) -> None:
        self.loop, self.inner = loop, inner
        nodes = [*loop.body.nodes[:-1], *inner.body.nodes[:-1]]
        self.work = [x for x in nodes if x is not inner and not isinstance(x, ir.Checkpoint)]
        self.operands = {node: dataflow.movable_operands(node) for node in self.work}
        users: dict[Value, list[Value]] = {}
        for node, operands in self.operands.items():
            for operand in operands:
                users.setdefault(operand, []).extend(node.results)
        params = dataflow.carried_params(inner)
        self.variables = list(zip(params, inner.inits, inner.body.passed_on, strict=True))
        for (param, *sources), result in zip(self.variables, inner.results, strict=True):
            for source in sources:
                users.setdefault(source, []).extend((param, result))
        self.values = dataflow.reachable(dataflow.carried_params(loop), lambda x: users.get(x, ()))
        self.nodes = [x for x in self.work if not self.values.isdisjoint(self.operands[x])]

    def can_wait(self) -> bool:
        """Whether it is only arithmetic, in a rectangle of cells."""
        within = dataflow.defined_within(self.loop)
        return (
            ends_at_its_foot(self.inner)
            and within.isdisjoint(shapes.free_symbols(size_of(self.inner.count)))
            and all(isinstance(node, _PURE) for node in dataflow.walk(self.nodes))
            and not any(map(dataflow.ways_out, self.nodes))
        )

    def defer(self, b: Builder, region: Region, height: int) -> tuple[Region, ir.For, ir.For]:
        """Returns the nest of one strip without the tally: its region and its two loops."""
        loop, inner = self.loop, self.inner
        again, terms = self._inputs()
        in_cells, found = dataflow.defined_within(inner) - set(inner.results), []

        def place(term: Value, position: list[Size]) -> list[Value]:
            return [buffers[term], *map(b.size_value, position[: 1 + (term in in_cells)])]

        def sweep(copy: Copy, nodes: list[Node], made: list[Value], position: list[Size]) -> None:
            copy.add([node for node in nodes if node in self.operands and node not in self.nodes])
            for term in (value for value in made if value in buffers):
                array, *indices = place(term, position)
                b.put(array, indices, copy.values[term])

        def tally(copy: Copy, nodes: list[Node], made: list[Value], position: list[Size]) -> None:
            for term in (value for value in made if value in buffers):
                copy.values[term] = b.emit(ir.Load, place(term, position), term.type)
            copy.add([node for node in nodes if node in again or node in self.nodes])

        def steps_of_tally(k: Size) -> Size:
            """Among zeros, or with a NaN, the order of the terms matters."""
            own = [term for term in terms if term in in_cells]
            if len(own) != 1 or not (extreme := self._extreme(own[0])):
                return count
            row = b.view(buffers[own[0]], [count], ViewMap((k, 0), ((1, 0, 1),)))
            peak, type_ = b.reduce(extreme.reduction, row, [0]), ir.ScalarType(row.dtype)
            size = b.scalar("absolute", [peak], type_)
            is_clear = b.scalar("greater", [size, b.const(0, type_)], PY_BOOL)
            with b.when(is_clear):
                b.put(buffers[own[0]], [k, 0], peak)
            return choice(b, is_clear, least(b, count, 1), count)

        def strip(first: Size, rows: Size, carried: list[Value]) -> list[Value]:
            found.append(
                (b.scope.region, *self._add_rows(b, first, rows, None, sweep, lambda k: count))
            )
            return self._add_rows(b, first, rows, carried, tally, steps_of_tally)[0].results

        with b.inserting(region, loop, replace=True):
            count = b.size_function("maximum", size_of(inner.count), 0)
            shape = [height, count + 1]
            buffers = {x: b.empty(x.dtype, shape[: 1 + (x in in_cells)]) for x in terms}
            add_strips(b, loop, height, strip, likely_trips(loop) // height)
        return found[0]

    def strict_comparison(self) -> str | None:
        """If all that the nest carries is the first of its best terms, in which no NaN counts."""
        _, terms = self._inputs()
        is_all = self.values.issuperset(self.inner.results)
        if not is_all or len(terms) != 1 or terms[0].node not in self.inner.body.nodes:
            return None
        extreme = self._extreme(terms[0])
        return extreme.comparison if extreme and extreme.comparison in _WORST else None

    def keep_by_rows(
        self, b: Builder, region: Region, comparison: str, height: Size, trips: int
    ) -> tuple[Region, ir.For]:
        """Returns the nest of one strip, of `trips` rows, each of which stores its best term."""
        again, (term,) = self._inputs()
        found = []

        def sweep(copy: Copy, nodes: list[Node], made: list[Value], position: list[Size]) -> None:
            copy.add([node for node in nodes if node in self.operands and node not in self.nodes])
            if term in made:
                new, kept = copy.values[term], b.load(peaks, [position[0], 0])
                wins = b.scalar(comparison, [new, kept], PY_BOOL)
                b.put(peaks, [position[0], 0], b.scalar("where", [wins, new, kept], scalar))

        def tally(copy: Copy, nodes: list[Node], made: list[Value], position: list[Size]) -> None:
            if term in made:
                place = [peaks, b.size_value(position[0]), b.const(0)]
                copy.values[term] = b.emit(ir.Load, place, term.type)
            copy.add([node for node in nodes if node in again or node in self.nodes])

        def strip(first: Size, rows: Size, carried: list[Value]) -> list[Value]:
            b.forall(rows, lambda k: b.put(peaks, [k, 0], worst), vector=False)
            nest, _ = self._add_rows(b, first, rows, None, sweep, lambda k: count)
            nest.trips = trips
            found.append(nest)
            steps = least(b, count, 1)
            return self._add_rows(b, first, rows, carried, tally, lambda k: steps)[0].results

        with b.inserting(region, self.loop, replace=True):
            count, scalar = size_of(self.inner.count), ir.ScalarType(term.dtype)
            worst = b.const(_WORST[comparison], scalar)
            peaks = b.empty(term.dtype, [height, tuning.PEAK_BYTES // term.dtype.itemsize])
            add_strips(b, self.loop, height, strip, likely_trips(self.loop) // trips)
        return next(pair for pair in dataflow.nodes_within(region, ir.For) if pair[1] in found)

    def _extreme(self, term: Value) -> Extreme | None:
        variables = {
            param: following for param, _, following in self.variables if param in self.values
        }
        return extreme_kept([x for x in self.nodes if x in self.inner.body.nodes], variables, term)

    def _inputs(self) -> tuple[set[Node], list[Value]]:
        """The nodes that the tally runs again, as they need only the indices, and its terms."""
        changing = dataflow.defined_within(self.loop) - {self.loop.index, self.inner.index}
        again = set[Node]()
        for node in self.work:
            if isinstance(node, ir.Arithmetic) and changing.isdisjoint(node.args):
                again.add(node)
                changing.remove(node.result)
        needed = [value for node in self.nodes for value in self.operands[node]]
        needed += [x for variable in self.variables if variable[0] in self.values for x in variable]
        needed += self.loop.body.passed_on
        return again, [x for x in dict.fromkeys(needed) if x in changing and x not in self.values]

    def _add_rows(
        self,
        b: Builder,
        first: Size,
        rows: Size,
        carried: list[Value] | None,
        add: Callable[[Copy, list[Node], list[Value], list[Size]], None],
        steps: Callable[[Size], Size],
    ) -> tuple[ir.For, ir.For]:
        """The nest with the tally's variables if it is given their values, or else the others."""
        loop, inner, is_tally = self.loop, self.inner, carried is not None
        own = [(x in self.values) == is_tally for x in dataflow.carried_params(inner)]
        split = loop.body.nodes.index(inner)
        before, cell, after = (
            loop.body.nodes[:split],
            inner.body.nodes,
            loop.body.nodes[split + 1 :],
        )

        def chosen(values: list[Value]) -> list[Value]:
            return [value for value, is_own in zip(values, own, strict=True) if is_own]

        def made(nodes: list[Node]) -> list[Value]:
            return [value for node in nodes for value in node.results]

        def one_row(k: Value, totals: list[Value]) -> list[Value]:
            copy = Copy(b, {loop.index: b.size_value(first + size_of(k))})
            copy.values.update(zip(dataflow.carried_params(loop), totals, strict=False))

            def one_cell(index: Value, variables: list[Value]) -> list[Value]:
                copy.values[inner.index] = index
                copy.values.update(zip(chosen(inner.body.params[1:]), variables, strict=True))
                add(copy, cell, [*inner.body.params, *made(cell)], [size_of(k), size_of(index)])
                return copy.get(chosen(inner.body.passed_on))

            add(copy, before, made(before), [size_of(k)])
            results = b.for_loop(
                steps(size_of(k)), copy.get(chosen(inner.inits)), one_cell, rolled=True
            )
            cells.append(_last_loop(b))
            copy.values.update(zip(chosen(inner.results), results, strict=True))
            add(copy, after, made([inner, *after]), [size_of(k)])
            return copy.get(loop.body.passed_on) if is_tally else []

        cells: list[ir.For] = []
        b.for_loop(rows, carried or [], one_row)
        return _last_loop(b), cells[0]


def _last_loop(b: Builder) -> ir.For:
    loop = b.scope.region.nodes[-1]
    assert isinstance(loop, ir.For)
    return loop
