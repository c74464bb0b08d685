"""Keeping only a window of rows of a table that is made, filled row by row, and dropped.

A distance between two sequences needs only the last row of its table. If nothing else can see the
table, a strip of its rows is enough: each gets its first contents just before the strip runs, and
the last ones move to the top for the next. In a band, only the columns that a strip touches get
theirs. Rows in a ring would need no moving, but would no longer be a fixed distance apart, by which
stores are forwarded to loads and rows are interleaved.

What the program writes before the loop has to be in the top rows, or in the first column, which is
kept whole.
"""

from __future__ import annotations

from collections.abc import Iterable

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_size, likely_trips
from framejit.compiler.analysis.dependence import Access, Axis, accesses_of
from framejit.compiler.passes.recurrences.copies import Copy, add_strips, ends_at_its_foot
from framejit.compiler.passes.recurrences.loop_bounds import (
    choice,
    greatest,
    is_less,
    least,
)
from framejit.compiler.passes.recurrences.row_nests import has_no_way_out, repeatable_nodes
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, Value, ViewMap, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source
from framejit.shapes import Size

_FAR = 2**60


def keep_windows_of_tables(graph: Graph, aliases: Aliases) -> bool:
    """Returns whether there was any."""
    found = False
    for region, loop in dataflow.nodes_within(graph.body, ir.For):
        for table in aliases.changed_by(loop):
            if _is_private_table(table, region, aliases):
                if (window := _Window(Builder(graph), region, loop, table, aliases)).fits():
                    window.replace_table()
                    log_verdict(loop, "keeps few rows of its table")
                    found = True
                    break
    return found


def _is_private_table(table: Value, region: Region, aliases: Aliases) -> bool:
    if table.array.ndim != 2 or not (
        isinstance(table.node, ir.Empty) or _is_uniform(table, aliases)
    ):
        return False
    is_large = likely_size(table) * table.dtype.itemsize >= tuning.WINDOWED_FROM
    is_tall = estimate(table.shape[0]) >= 4 * tuning.WINDOW_ROWS
    return is_large and is_tall and table.node in region.nodes and not aliases.is_exposed(table)


def _is_uniform(array: Value, aliases: Aliases) -> bool:
    """Whether it starts with one value everywhere, as `np.ones(shape) * np.inf` does."""
    if not isinstance(node := array.node, ir.Map):
        return isinstance(node, ir.Fill)
    return all(_is_uniform(x, aliases) and x not in aliases.written() for x in node.reads)


def _first_value(b: Builder, array: Value) -> Value:
    if isinstance(node := array.node, ir.Fill):
        return node.value
    assert isinstance(node, ir.Map)
    operands = [_first_value(b, x) if x.is_array else x for x in node.arguments]
    return b.scalar(node.fn, operands, ir.ScalarType(array.dtype))


def _filled_with(node: Node, table: Value) -> Value | None:
    """The scalar that a store, or two loops that do nothing else, put in every element."""
    loops = []
    while isinstance(node, ir.CountedLoop) and not node.results:
        work = [
            x for x in node.body.nodes[:-1] if not isinstance(x, (ir.Arithmetic, ir.Checkpoint))
        ]
        if len(work) != 1 or not ends_at_its_foot(node):
            return None
        loops.append(node)
        (node,) = work
    if isinstance(node, ir.Put) and node.array is table and isinstance(node.value, ir.Const):
        spans = [(size_of(loop.index), size_of(loop.count)) for loop in loops]
        is_whole = spans == list(zip(map(size_of, node.indices), table.shape, strict=True))
        return node.value if is_whole else None
    if loops or not isinstance(node, ir.Store) or node.masks or node.value.is_array:
        return None
    return node.value if node.array.root is table and node.array.type == table.type else None


def _is_at_least(size: Size, least: Size) -> bool:
    return shapes.value_range(size - least)[0] >= 0


class _Window:
    def __init__(
        self, b: Builder, region: Region, loop: ir.For, table: Value, aliases: Aliases
    ) -> None:
        self.b, self.region, self.loop, self.table, self.aliases = b, region, loop, table, aliases
        position = region.nodes.index(loop)
        self.before, self.after = region.nodes[:position], region.nodes[position + 1 :]
        # What gives it its first contents: its own node, or a first store to the whole of it.
        first = next((node for node in self.before if self.accesses([node])), loop)
        self.filling = _filled_with(first, table)
        self.maker = first if self.filling else table.node
        self.before = [node for node in self.before if node is not self.maker]
        self.count, self.depth = size_of(loop.count), 0  # an iteration looks so many rows back

    def accesses(self, nodes: Iterable[Node]) -> list[Access]:
        users = (node for node in dataflow.walk(nodes) if self.uses_table(node.args))
        return [x for node in users for x in accesses_of(node) if x.base.root is self.table]

    def uses_table(self, values: Iterable[Value]) -> bool:
        return any(value.root is self.table for value in values)

    def polls_in(self, node: Node) -> list[Node]:
        """Those that would need the table."""
        return [x for x in node.walk() if x.snapshot and self.uses_table(x.snapshot.values)]

    def is_at_top(self, node: Node) -> bool:
        return all(_is_at_least(self.depth - 1, x.indices[0]) for x in self.accesses([node]))

    def fits(self) -> bool:
        loop = self.loop
        if not all(map(self.can_do_without_table, self.region.nodes)):
            return False
        offsets = [access.indices[0] - size_of(loop.index) for access in self.accesses([loop])]
        rows = [offset for offset in offsets if isinstance(offset, int)]
        if len(rows) < len(offsets) or min(rows) != 0:
            return False
        self.depth = max(rows)
        return (
            0 < self.depth <= tuning.WINDOW_ROWS
            and self.table.shape[0] == self.count + self.depth
            and _is_at_least(self.count, 0)
            and all(result.is_scalar for result in loop.results)
            and not any(isinstance(x, ir.Break) and x.target is loop for x in loop.walk())
            and all(x in self.polls_in(loop) for x in loop.walk() if x.snapshot)
            and all(_is_at_least(x.indices[0], self.count) for x in self.accesses(self.after))
            and all(
                self.is_at_top(node) or all(x.indices[1] == 0 for x in self.accesses([node]))
                for node in self.before
            )
        )

    def can_do_without_table(self, node: Node) -> bool:
        """A loop may lose its polls if it is like one NumPy call, whose result nobody sees yet."""
        if polls := self.polls_in(node):
            if not all(isinstance(poll, ir.Checkpoint) for poll in polls):
                return False
            if node not in polls and not (
                isinstance(node, ir.CountedLoop)
                and has_no_way_out(node)
                and self.accesses([node])
                and not any(map(self.aliases.is_exposed, self.aliases.changed_by(node)))
            ):
                return False
        for user in (child for child in node.walk() if self.uses_table(child.args)):
            if not isinstance(user, (ir.View, ir.Load, ir.Put)):
                if self.table in user.args or not isinstance(user, (ir.NewArray, ir.Assignment)):
                    return False
        return True

    def replace_table(self) -> None:
        b, region, table, depth = self.b, self.region, self.table, self.depth
        height, width = table.shape
        polls = {poll for node in region.nodes for poll in self.polls_in(node)}
        dataflow.remove_nodes(region, polls.__contains__)
        writers = [node for node in self.before if self.accesses([node])]
        assert self.maker is not None
        with b.inserting(region, self.maker, replace=self.maker is not table.node):
            if not self.filling and not isinstance(self.maker, ir.Empty):
                self.filling = _first_value(b, table)
            self.window = b.empty(table.dtype, [tuning.WINDOW_ROWS + depth, width])
            self.edge = (
                None if all(map(self.is_at_top, writers)) else b.empty(table.dtype, [height, 1])
            )
            for part in (self.rows(0, depth), self.edge):
                if part and self.filling:
                    b.store(part, self.filling)
        for node in writers:
            self.redirect_early(node)
        for node in self.after:
            self.redirect(region, node, self.window, self.count)
        with b.inserting(region, self.loop, replace=True):
            strips = likely_trips(self.loop) // tuning.WINDOW_ROWS
            add_strips(b, self.loop, tuning.WINDOW_ROWS, self.add_strip, strips)

    def rows(self, first: Size, count: Size) -> Value:
        return self.b.view(self.window, [count, self.table.shape[1]], ViewMap.box([first, 0]))

    def redirect_early(self, node: Node) -> None:
        """The corner is in both the window and the edge."""
        b, window, edge = self.b, self.window, self.edge
        if edge is None:
            self.redirect(self.region, node, window, 0)
            return
        own, other = (window, edge) if self.is_at_top(node) else (edge, window)
        self.redirect(self.region, node, own, 0)
        with b.inserting(self.region, self.region.nodes[self.region.nodes.index(node) + 1]):
            for row in range(self.depth):
                b.put(other, [row, 0], b.load(own, [row, 0]))

    def redirect(self, region: Region, node: Node, array: Value, first_row: Size) -> None:
        """Make a node, and those inside it, use the array that holds the table from that row on."""
        b, shift = self.b, ViewMap.box([-first_row, 0])
        for inner in node.regions:
            for child in list(inner.nodes):
                self.redirect(inner, child, array, first_row)
        if isinstance(node, ir.View) or not self.uses_table(node.args):
            return
        with b.inserting(region, node):
            if isinstance(node, (ir.Load, ir.Put)):
                indices = shift.apply(accesses_of(node)[0].indices)
                node.array, node.indices = array, list(map(b.size_value, indices))
                return
            for position, arg in enumerate(node.args):
                if arg.root is self.table:
                    node.args[position] = b.view(array, arg.shape, shift.then(view_source(arg)[1]))

    def add_strip(self, first: Size, rows: Size, carried: list[Value]) -> list[Value]:
        b, depth, width = self.b, self.depth, self.table.shape[1]
        touched = self.touched_columns(first, rows)

        def start_row(k: Value, _: list[Value]) -> list[Value]:
            row = depth + size_of(k)
            if self.filling:
                start, end = touched or (0, width)
                if touched:  # The next strip may read any column of the last rows.
                    stays = is_less(b, row, rows)
                    start, end = choice(b, stays, start, 0), choice(b, stays, end, width)
                part = b.view(self.window, [end - start], ViewMap((row, start), ((1, 0, 1),)))
                b.store(part, self.filling)
            if self.edge:
                b.put(self.window, [row, 0], b.load(self.edge, [first + row, 0]))
            return []

        def one_row(k: Value, values: list[Value]) -> list[Value]:
            following = Copy(b, {}).add_iteration(self.loop, first + size_of(k), values)
            body = b.scope.region
            for node in list(body.nodes):
                self.redirect(body, node, self.window, first)
            return following

        b.for_loop(rows, [], start_row, rolled=True)
        results = b.for_loop(rows, carried, one_row, trips=tuning.WINDOW_ROWS)
        b.store(self.rows(0, depth), self.rows(rows, depth))
        return results

    def touched_columns(self, first: Size, rows: Size) -> tuple[Size, Size] | None:
        """The range that a strip keeps to, if the table is a band."""
        b, loop, width = self.b, self.loop, self.table.shape[1]
        setup = [x for x in repeatable_nodes(loop, self.aliases) if isinstance(x, ir.Arithmetic)]
        own = {loop.index, *(node.result for node in setup)}
        changing = dataflow.defined_within(loop) - own

        def is_known(symbol: Value) -> bool:
            return symbol not in changing and not isinstance(symbol, Axis)

        columns = [access.indices[1] for access in self.accesses([loop])]
        sides = [
            [shapes.least_in_terms_of(sign * x, is_known) for x in columns] for sign in (1, -1)
        ]
        lows, highs = ([bound for bound in dict.fromkeys(x) if bound is not None] for x in sides)
        ranges = (end for bound in lows + highs for end in shapes.value_range(bound))
        if any(None in side for side in sides) or any(abs(end) > _FAR for end in ranges):
            return None
        if not self.filling or own.isdisjoint(shapes.free_symbols(*lows, *highs)):
            return None

        def widen(k: Value, so_far: list[Value]) -> list[Value]:
            row = Copy(b, {loop.index: b.size_value(first + size_of(k))})
            row.add(setup)
            pairs = zip((lows, highs), so_far, strict=True)
            return [b.size_value(least(b, *map(row.size, x), size_of(y))) for x, y in pairs]

        low, high = b.for_loop(rows, [b.size_value(width), b.const(1)], widen, rolled=True)
        start = greatest(b, size_of(low), 0)
        return start, greatest(b, least(b, 1 - size_of(high), width), start)
